"""The rows of a site's file, less the erased ones, and which file that last was."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from pathlib import Path

from upstander_client.site.erasures import Erasures
from upstander_client.site.file_format import site_table
from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_common.unit import author_unit
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.exports import Origin
from upstander_detector.files.header import Columns, Rename
from upstander_detector.files.table import Row, log

SOURCE = "source.json"


def site_rows(
    folder: Path,
    data: Path,
    columns: Columns | None,
    pseudonym: Callable[[str], str] | None,
    store: bool = True,
) -> Iterator[Row]:
    """With `pseudonym` the unit is the author. A name goes no further than `origin`."""
    erasures, skipped = Erasures.of(folder), 0
    for row in site_table(folder, data, columns, str, store, needs_author=bool(pseudonym)):
        if is_erased(erasures, row):
            skipped += 1
        else:
            author = pseudonym(row.author) if pseudonym and row.author else ""
            yield (
                replace(row, author=author, origin=Origin(author=row.author)) if row.author else row
            )
    if skipped:
        log.info("%s: skipped %s rows that were erased.", data, f"{skipped:,}")


def is_erased(erasures: Erasures, row: Row) -> bool:
    """For a row that still has its author's name. An overlong one is never used, nor hashed."""
    name = author_unit(row.author.replace("\0", " "))
    writer = name and hashlib.sha256(f"writer:{name}".encode()).hexdigest()[:32]
    return erasures.covers(row.text[:MAX_CHARACTERS], [writer])


class _Source(Stored):
    FORMAT = Format.SOURCE
    path: str
    renames: tuple[tuple[str, ...], ...] = ()


def remember_source(folder: Path, data: Path, columns: Columns) -> None:
    """So that `erase`, `models` and `restore` need no --data. `reading.toml` has the columns."""
    if last_source(folder) != (data.absolute(), Columns(renames=columns.renames)):
        renames = tuple(map(astuple, columns.renames))
        _Source(path=str(data.absolute()), renames=renames).write(folder / SOURCE)


def last_source(folder: Path) -> tuple[Path, Columns] | None:
    try:
        stored = _Source.read(folder / SOURCE)
    except UpstanderError:
        return None
    return Path(stored.path), Columns(renames=tuple(Rename(*r) for r in stored.renames))


def source_of(folder: Path, data: Path | None, columns: Columns) -> tuple[Path, Columns] | None:
    """The file that was given, or else the one that the client last read if it is still there."""
    if data:
        return data, columns
    if not (last := last_source(folder)) or not last[0].exists():
        return None
    return last[0], replace(columns, renames=columns.renames or last[1].renames)
