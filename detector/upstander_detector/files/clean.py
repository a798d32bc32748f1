"""From rows to usable examples, with a count of all that was dropped and why."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.task import usually_harmless
from upstander_common.unit import message_unit
from upstander_detector.files.table import Row
from upstander_detector.text.readings import Reading, read

MAX_CHARACTERS = 100_000
MAX_ROWS = 10_000_000


@dataclass(frozen=True, slots=True)
class Example:
    row: Row
    text: str
    """Normalised."""
    reading: Reading | None = None
    """Which one gave `text`, if that was read from the row."""
    identity: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "identity", message_unit(self.row.text))

    def under(self, reading: Reading) -> "Example":
        """With the text that a model of that reading sees. Its unit stays the same."""
        if self.reading in (None, reading):
            return self
        return self.with_text(read(self.row.text, reading).own.text, reading)

    def with_text(self, text: str, reading: Reading) -> "Example":
        other = copy.copy(self)
        object.__setattr__(other, "text", text)
        object.__setattr__(other, "reading", reading)
        return other

    @property
    def labels(self) -> frozenset[str]:
        return self.row.labels

    @property
    def label(self) -> str:
        return min(self.labels, default="")

    @property
    def unit(self) -> str:
        """What privacy protects: the author if authors were read, and otherwise the message."""
        return self.row.author or self.identity


@dataclass(frozen=True)
class Cleaned:
    examples: list[Example]
    conflicting: list[Example]
    """One for each message that was dropped for being both harmless and harmful."""
    dropped_rows: dict[str, list[int]]

    @property
    def labels(self) -> dict[str, int]:
        counts = Counter(label for example in self.examples for label in example.labels)
        return dict(sorted(counts.items()))

    @property
    def dropped(self) -> dict[str, int]:
        return {reason: len(numbers) for reason, numbers in self.dropped_rows.items()}

    @property
    def summary(self) -> str:
        counts = [f"{n:,} {reason.replace('_', ' ')}" for reason, n in self.dropped.items() if n]
        dropped = f"; dropped {', '.join(counts)}" if counts else ""
        return f"{len(self.examples):,} usable rows{dropped}"


def clean(
    rows: Iterable[Row], by_author: bool = False, harmless: Collection[str] | None = None
) -> Cleaned:
    """A message's copies become one example with all their labels. Without `harmless`, the
    labels that have a usual harmless name are taken to be so.

    Guarantee: an example depends only on the rows of its own privacy unit.
    """
    dropped: dict[str, list[int]] = {"empty": [], "duplicate": [], "conflicting_labels": []}
    copies: dict[tuple[str, str], list[Example]] = {}
    normalised = cache(lambda text: read(text, 1).own.text)  # Spam comes in many copies.
    for count, row in enumerate(rows):
        if count == MAX_ROWS:
            raise UpstanderError(f"a file may have {MAX_ROWS:,} rows. Split it, or sample it.")
        too_long = len(row.text) > MAX_CHARACTERS
        text = "" if too_long else normalised(row.text)
        faults = {
            "too_long": too_long,
            "empty": not text,
            "no_label": not row.label,
            "no_author": by_author and not row.author,
        }
        if reason := next((name for name, found in faults.items() if found), None):
            dropped.setdefault(reason, []).append(row.number)
        else:
            example = Example(row, text, 1)
            copies.setdefault((row.author, example.identity), []).append(example)
    examples, conflicting = [], []
    for first, *others in copies.values():
        if others:
            stated = {n for e in (first, *others) for n in (e.row.label, *e.row.more_labels)}
            first = Example(first.row.relabelled(*sorted(stated)), first.text, 1)
        if contradicts_itself(first.row, harmless):
            conflicting.append(first)
            dropped["conflicting_labels"] += [each.row.number for each in (first, *others)]
        else:
            examples.append(first)
            dropped["duplicate"] += [other.row.number for other in others]
    return Cleaned(examples, conflicting, {reason: sorted(n) for reason, n in dropped.items()})


def contradicts_itself(row: Row, harmless: Collection[str] | None) -> bool:
    """One of its labels can only be harmless, and another can only be harmful."""
    if not row.more_labels:
        return False
    fine = set(usually_harmless(row.labels) if harmless is None else harmless)
    return any(s <= fine for s in row.stated) and any(s.isdisjoint(fine) for s in row.stated)


def check_labels(path: Path | str, found: Iterable[str], known: Collection[str]) -> None:
    if unknown := sorted(set(found) - set(known)):
        shown = ", ".join(repr(label[:40]) for label in unknown[:10])
        raise UpstanderError(
            f"{path}: the model has no label {shown}. Its labels are {', '.join(known)}. "
            "Rename them with --label-map, or remove those rows."
        )
