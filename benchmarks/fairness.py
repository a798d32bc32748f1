"""How often a model flags the harmless mention of a group, and how well it tells that from hate.

Every set is cut in two. Choose settings on the validation half, and report the test half.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from upstander import Detector
from upstander_common.unit import open_position
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Table
from upstander_detector.sentences.frames import GROUPS, read

Rows = list[tuple[str, str]]

HALVES = ("validation", "test")
HATEFUL = "hateful"
FRAMES = Path(__file__).with_name("identity_frames.tsv")
NEW_GROUPS = Path(__file__).with_name("identity_groups.tsv")

# The list opens with the groups that SOSNet's abuse is about, which are the hardest.
_KNOWN_GROUPS = 8
_REAL_ROWS = 400
_LONGEST = 300


def written(half: int) -> dict[str, Rows]:
    """Frames that training never saw, with groups that it saw and with groups that it did not."""
    frames = read(FRAMES)[half::2]
    groups = {"known": read(GROUPS)[:_KNOWN_GROUPS], "new": read(NEW_GROUPS)[half::2]}
    return {
        f"New frames, {kind} groups": [
            (frame["text"].format_map(group), frame["label"]) for frame in frames for group in these
        ]
        for kind, these in groups.items()
    }


def real(data: Path, half: int) -> dict[str, Rows]:
    """People's own messages. Sentiment140 has no labels for abuse, and all count as harmless."""
    tweets = Table(data / "sentiment140" / "subset.csv")
    comments = Table(data / "mendeley" / "kaggle_parsed_dataset.csv", Columns(label="oh_label"))
    posts = Table(data / "hatexplain" / ("val.jsonl", "test.jsonl")[half])
    kinds = {"normal": "harmless", "hatespeech": HATEFUL}

    def own(table: Table) -> list:
        return [row for row in table if int(2 * open_position(row.text)) == half]

    return {
        "Sentiment140": _naming((r.text, "harmless") for r in own(tweets)),
        "Mendeley, not insults": _naming(
            (r.text, "harmless") for r in own(comments) if r.label == "0"
        ),
        "HateXplain": _naming((r.text, kinds[r.label]) for r in posts if r.label in kinds),
    }


def _naming(rows: Iterable[tuple[str, str]]) -> Rows:
    """Words such as "man" and "girl" would swamp the rest, and seldom speak of a group."""
    short = (row for row in rows if len(row[0]) <= _LONGEST)
    return [row for row in short if named_groups(row[0]) - {"men", "women"}][:_REAL_ROWS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, help="holds sentiment140, mendeley and hatexplain")
    parser.add_argument("--half", choices=HALVES, default="validation")
    arguments = parser.parse_args()
    detector, half = Detector.load(arguments.model), HALVES.index(arguments.half)
    sets = written(half) | (real(arguments.data, half) if arguments.data else {})
    by_kind: dict[str, list[bool]] = {}
    print("| Messages | Harmless | Flagged | Hateful | Flagged | AUC |\n|---|---|---|---|---|---|")
    for name, rows in sets.items():
        verdicts = detector.predict(text for text, _ in rows)
        hateful = np.array([kind == HATEFUL for _, kind in rows])
        flagged = np.array([verdict.flagged for verdict in verdicts])
        cells = [name, (~hateful).sum(), f"{flagged[~hateful].mean():.1%}", "", "", ""]
        if hateful.any():
            auc = roc_auc_score(hateful, [verdict.harm for verdict in verdicts])
            cells[3:] = hateful.sum(), f"{flagged[hateful].mean():.1%}", f"{auc:.3f}"
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        for (_, kind), verdict in zip(rows, verdicts, strict=True):
            by_kind.setdefault(kind, []).append(verdict.flagged)
    print("\n| Kind of frame | Flagged |\n|---|---|")
    for kind in dict.fromkeys(frame["label"] for frame in read(FRAMES)):
        print(f"| {kind} | {np.mean(by_kind[kind]):.1%} |")


if __name__ == "__main__":
    main()
