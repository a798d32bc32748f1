"""A site's rows with its corrections applied."""

from collections.abc import Iterable, Iterator

from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.table import Row
from upstander_moderation.store import Correction, message_key


def corrected(
    rows: Iterable[Row], newest_first: Iterable[Correction], by_author: bool
) -> Iterator[Row]:
    """Relabel each copy of a corrected message, and add those that the file lacks.

    Guarantee: a correction changes only the rows of its own privacy unit.
    """
    latest: dict[tuple[str, bytes], Correction] = {}
    for correction in newest_first:
        unit = (correction.author if by_author else "", message_key(correction.text))
        latest.setdefault(unit, correction)
    unseen = dict(latest)
    for row in rows:
        if latest and len(row.text) <= MAX_CHARACTERS:
            unit = (row.author, message_key(row.text))
            unseen.pop(unit, None)
            if unit in latest and not (row.labels and row.labels <= {*latest[unit].labels}):
                row = row.relabelled(latest[unit].label)
        yield row
    for (author, _), correction in unseen.items():
        yield Row(0, correction.text, correction.label, author)
