"""A site's rows with its moderators' decisions applied."""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from upstander_common.unit import message_unit
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.labels import ANY_OF
from upstander_detector.files.table import Row


class Decision(Protocol):
    """A plain `Row` is one."""

    @property
    def text(self) -> str: ...

    @property
    def author(self) -> str: ...

    @property
    def labels(self) -> Collection[str]:
        """The message has one of these. Their order means nothing."""


def corrected(
    rows: Iterable[Row], newest_first: Iterable[Decision], by_author: bool
) -> Iterator[Row]:
    """Relabel each copy of a decided message, and add those that the file lacks.

    Guarantee: a decision changes only the rows of its own privacy unit, and nothing chooses among
    its labels: it trains as their set, unless the row is the more exact.
    """
    latest: dict[tuple[str, str], Decision] = {}
    for decision in newest_first:
        unit = (decision.author if by_author else "", message_unit(decision.text))
        latest.setdefault(unit, decision)
    unseen = dict(latest)
    for row in rows:
        if latest and len(row.text) <= MAX_CHARACTERS:
            unit = (row.author, message_unit(row.text))
            unseen.pop(unit, None)
            if unit in latest and not (row.labels and row.labels <= {*latest[unit].labels}):
                row = row.relabelled(any_of(latest[unit].labels))
        yield row
    for (author, _), decision in unseen.items():
        yield Row(0, decision.text, any_of(decision.labels), author)


def any_of(labels: Iterable[str]) -> str:
    return ANY_OF.join(sorted(labels))
