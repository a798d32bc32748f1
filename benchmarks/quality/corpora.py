"""Samples of the corpora that no starter trains on, as texts and whether each is harmful."""

import csv
import hashlib
import json
import random
import re
from pathlib import Path

from benchmarks.fairness import FRAMES, HATEFUL, NEW_GROUPS
from upstander_common.unit import open_position
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.sentences.frames import GROUPS, read

Sample = list[tuple[str, bool]]

PARTS = ("val", "test")
THREATS = Path(__file__).with_name("threats.txt")
FOREIGN = {
    "de_germeval": "harmful",
    "es_hateval": "identity_attack",
    "it_haspeede": "identity_attack",
    "pt_toldbr": "harmful",
}


def english(data: Path, part: str, rows: int | None) -> dict[str, Sample]:
    """Davidson and Mendeley have no split of their own, so a hash halves them."""
    davidson = [(r["tweet"], r["class"] != "2") for r in _csv(data / "davidson/labeled_data.csv")]
    sosnet = _csv(data / f"sosnet/{part}.csv")
    found = {
        "Davidson": _half(davidson, part),
        "HateXplain": [(post["text"], post["label"] != "normal") for post in posts(data, part)],
        "Mendeley": comments(data, part),
        "SOSNet": [(r["text"], r["label"] != "not_cyberbullying") for r in sosnet],
    }
    return {name: _drawn(sample, rows) for name, sample in found.items()}


def streamed(data: Path) -> dict[str, Sample]:
    """All rows but the test part's."""
    pools = english(data, "val", None)
    for name, calm in (("HateXplain", "normal"), ("SOSNet", "not_cyberbullying")):
        records = _csv(data / name.lower() / "train.csv")
        pools[name] += [(r["text"], r["label"] != calm) for r in records]
    return pools


def everyday(data: Path, part: str) -> Sample:
    """Sentiment140 has no labels for abuse. All counts as harmless, though a little is not."""
    with (data / "sentiment140/subset.csv").open(encoding="latin-1", newline="") as file:
        return _half([(row[-1], False) for row in csv.reader(file)], part)


def comments(data: Path, part: str) -> Sample:
    return _half(_mendeley(data), part)


def harmless(data: Path, part: str, rows: int) -> dict[str, Sample]:
    tweets = everyday(data, part)
    civil = [row for row in comments(data, part) if not row[1] and len(row[0]) <= 300]
    groups = read(GROUPS)[:8] + read(NEW_GROUPS)
    frames = [frame for frame in read(FRAMES) if frame["label"] != HATEFUL]
    written = [(frame["text"].format_map(group), False) for frame in frames for group in groups]
    found = {
        "Everyday tweets that name a group": [row for row in tweets if named_groups(row[0])],
        "Forum comments that name a group and insult no member": [
            row for row in civil if named_groups(row[0])
        ],
        "Model-written mentions of a group": _half(written, part),
    }
    return {name: _drawn(sample, rows) for name, sample in found.items()}


def days(data: Path, part: str) -> dict[str, Sample]:
    """3,000 messages each, of which 5% are abuse."""
    forum, tweets = _drawn(comments(data, part)), english(data, part, 1000)["SOSNet"]
    sides = {"tweets": (_drawn(everyday(data, part)), tweets), "forum": (forum, forum)}
    return {
        name: [row for row in calm if not row[1]][:2850] + [row for row in rough if row[1]][:150]
        for name, (calm, rough) in sides.items()
    }


def posts_at_risk(data: Path, part: str) -> list[str]:
    """Held-out rows of a corpus that the starters train on, since no other has such posts."""
    records = _csv(data / "public/suicidal_posts.csv")
    return [r["text"] for r in records if r["split"] == part and float(r["self_harm"])]


def threats(data: Path) -> list[str]:
    """Too few to halve, so they are only reported on."""
    wanted = set(re.sub("#.*", "", THREATS.read_text("ascii")).split())
    files = ("sosnet/train", "sosnet/val", "sosnet/test", "hatexplain/train")
    texts = {r["text"] for name in files for r in _csv(data / f"{name}.csv")}
    texts |= {r["tweet"] for r in _csv(data / "davidson/labeled_data.csv")}
    texts |= {text for text, _ in _mendeley(data)}
    return sorted(t for t in texts if hashlib.sha256(t.encode()).hexdigest()[:12] in wanted)


def foreign(data: Path, part: str, rows: int) -> dict[str, Sample]:
    """Only de_germeval is trained on, so the others give rows from all of their splits."""
    found = {}
    for name, column in FOREIGN.items():
        records = _csv(data / f"public/{name}.csv")
        own = [r for r in records if r["split"] == part] if name == "de_germeval" else records
        sample = [(r["text"], float(r[column]) >= 0.5) for r in own]
        found[name] = _drawn(sample if name == "de_germeval" else _half(sample, part), rows)
    return found


def posts(data: Path, part: str) -> list[dict]:
    lines = (data / f"hatexplain/{part}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def _mendeley(data: Path) -> Sample:
    """Its texts are quoted, with Python's escapes, which no reader would have seen."""
    records = _csv(data / "mendeley/kaggle_parsed_dataset.csv")
    escapes = re.compile(r"\\+(?:x[0-9a-f]{2}|u[0-9a-f]{4}|[nrt])|\\+")
    return [
        (
            escapes.sub(lambda m: " " * (m[0][-1] != "\\"), r["Text"].strip('"')),
            r["oh_label"] == "1",
        )
        for r in records
    ]


def _csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _half(sample: Sample, part: str) -> Sample:
    return [row for row in sample if PARTS[int(2 * open_position(row[0]))] == part]


def _drawn(sample: Sample, rows: int | None = None) -> Sample:
    """A smaller sample is the start of a larger one, so kept scores serve both."""
    return random.Random(0).sample(sample, len(sample))[:rows]
