"""A small table that turns a site's own label names into the plan's."""

from dataclasses import replace
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.task import canonical
from upstander_detector.files.header import Columns, Rename
from upstander_detector.files.labels import ANY_OF
from upstander_detector.files.table import Table

MAX_RENAMES = 10_000


def with_label_map(columns: Columns, path: Path | None) -> Columns:
    """Its columns are `from`, `to` and optionally `file`. An empty `to` drops the label, and
    `age|gender` makes it stand for any of those.
    """
    if path is None:
        return columns
    try:
        table = Table(path, Columns("from", "to", "file"), pseudonym=str, announce=False)
    except UpstanderError:
        table = _without_files(path)
    targets: dict[tuple[str, str], str] = {}
    for count, row in enumerate(table):
        key = row.author.replace("\\", "/"), canonical(row.text)
        if count == MAX_RENAMES:
            raise UpstanderError(f"{path}: a label map may have {MAX_RENAMES:,} rows.")
        target = ANY_OF.join(sorted(row.labels))
        if targets.setdefault(key, target) != target:
            raise UpstanderError(
                f"{path}: row {row.number} maps {key[1]!r:.40} a second way. "
                f"For any of several labels, write one row, as in age{ANY_OF}gender."
            )
    return replace(columns, renames=tuple(Rename(*key, new) for key, new in targets.items()))


def _without_files(path: Path) -> Table:
    try:
        return Table(path, Columns("from", "to"), announce=False)
    except UpstanderError as error:
        cause = str(error).partition(" Name it with")[0]
        raise UpstanderError(
            f'{cause} A label map has the columns "from" and "to", and may have "file".'
        ) from None
