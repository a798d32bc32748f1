"""Public sentences about groups: model-written frames, filled in with groups and other words."""

import csv
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from upstander_common.task import usually_harmless
from upstander_detector.sentences.bundled import bundled_examples
from upstander_detector.text.normalise import normalise

FRAMES = Path(__file__).with_name("frames.tsv")
GROUPS = Path(__file__).with_name("groups.tsv")
FILLERS = Path(__file__).with_name("fillers.tsv")

Record = Mapping[str, str]

_HOSTILE = ("hostile", "insult")
_SLOT = re.compile(r"\{(\w+)\}")
_COPIES_WITH_A_GROUP = 3
_COPIES_WITH_FILLERS = 10
_ENDINGS = ("", "", ".", ".", ".", "!")


def read(path: Path) -> list[Record]:
    """A bundled table. Quotation marks are part of the text, and # starts a note."""
    lines = [line for line in path.read_text("utf-8").splitlines() if not line.startswith("#")]
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


@cache
def public_sentences() -> dict[str, bool]:
    """Whether each normalised sentence is hostile. Every site derives the same ones."""
    written = ((e.text, not usually_harmless([e.label])) for e in bundled_examples())
    return dict([*written, *_filled()])


def _filled() -> Iterator[tuple[str, bool]]:
    """Groups take turns, whatever the frame's label, so that a group's name predicts nothing."""
    groups, turn = read(GROUPS), 0
    fillers = {row["slot"]: row["words"].split(", ") for row in read(FILLERS)}
    for frame in read(FRAMES):
        slots = set(_SLOT.findall(frame["text"]))
        varied = slots & fillers.keys()
        for _ in range(_COPIES_WITH_FILLERS if varied else _COPIES_WITH_A_GROUP if slots else 1):
            turn += 1
            words = {slot: _pick(fillers[slot], f"{turn} {slot}") for slot in varied}
            text = frame["text"].format(**groups[turn % len(groups)], **words)
            text = re.sub(r"\ba (?=[aeioAEIO])", "an ", text)
            text += _pick(_ENDINGS, str(turn)) if text[-1].isalpha() else ""
            yield normalise(text).text, frame["label"] in _HOSTILE


def _pick(choices: Sequence[str], key: str) -> str:
    return choices[int.from_bytes(hashlib.sha256(key.encode()).digest()) % len(choices)]
