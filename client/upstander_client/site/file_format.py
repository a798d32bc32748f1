"""A site's way of reading its file: settled once, kept in its folder, and then held to.

Were it worked out at each start, one added row could respell all the others, and they would be
new messages with a fresh budget.
"""

import codecs
from collections import deque
from collections.abc import Callable
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_detector.files import delimited, detect, formats
from upstander_detector.files.header import Columns
from upstander_detector.files.json_records import field
from upstander_detector.files.reading import Reading
from upstander_detector.files.source import Source
from upstander_detector.files.table import Table, log, naming

READING = "reading.toml"

_COMMENT = "# How this site's file is read. Change it with: upstander data settle\n"


def site_table(
    folder: Path,
    data: Path,
    columns: Columns | None = None,
    pseudonym: Callable[[str], str] | None = None,
    store: bool = True,
    needs_author: bool = True,
) -> Table:
    """Without `needs_author`, authors are read if the file has them, and that it has none is
    settled too.

    Guarantee: once a reading is stored, an added row changes no other, or stops the site.
    """
    columns, path = columns or Columns(), folder / READING
    stored = Reading.read(path) if path.exists() else None
    roles = ["text", "label"] + ["author"] * bool(columns.author or (pseudonym and needs_author))
    try:
        reading = _checked(data, columns, roles, stored)
        if pseudonym and "author" not in reading.columns:
            reading = _with_any_author(data, reading, columns)
    except UpstanderError as error:
        if stored is None or not data.is_file():
            raise
        raise UpstanderError(
            f"{error} This site reads its file as settled in {path}. "
            f"If the export has really changed, run: upstander data settle {folder} {data}"
        ) from None
    if store and reading != stored:
        reading.write(path, _COMMENT)
        log.info("Settled in %s how this site's file is read.", path)
    return Table(data, columns, pseudonym=pseudonym, reading=reading)


def settle_again(folder: Path, data: Path, columns: Columns) -> Reading:
    reading = _checked(data, columns, ["text", "label"] + ["author"] * bool(columns.author), None)
    deque(Table(data, columns, reading=reading), maxlen=0)
    reading.write(folder / READING, _COMMENT)
    return reading


def _checked(data: Path, columns: Columns, roles: list[str], stored: Reading | None) -> Reading:
    """The whole file has been read under what this returns."""
    with naming(data):
        if str(data) == "-" or data.is_fifo():
            raise UpstanderError("a site reads its messages more than once. Give it a file.")
        source = Source(data)
        if stored:
            reading = _as_stored(source, stored, columns, roles)
        else:
            reading = detect.settle(source, columns, roles)
            guess = _codec(reading.encoding) if reading.encoding and not columns.encoding else "utf"
            # One long row can tip a guess between code pages, and so respell every other row.
            if not guess.startswith(("utf", "ascii", "cp1252")):
                raise UpstanderError(
                    f"it may be {guess}, but a site does not guess. Name it with --encoding."
                )
        if reading.encoding and not _codec(reading.encoding).startswith("utf"):
            share, line = source.utf8_share()
            if line and share > 0.5:
                raise UpstanderError(f"line {line} is UTF-8, and not {reading.encoding}.")
        if reading.kind != "text" or reading.quoting != "either":
            return _read_through(source, reading)
        try:
            return _read_through(source, reading.model_copy(update={"quoting": "paired"}))
        except UpstanderError as error:
            try:
                return _read_through(source, reading.model_copy(update={"quoting": "within lines"}))
            except UpstanderError:
                _read_through(source, reading)  # A fault that is one in either way comes first.
                raise error from None


def _with_any_author(data: Path, reading: Reading, columns: Columns) -> Reading:
    try:
        return detect.with_columns(Source(data), reading, columns, ["author"])
    except UpstanderError:
        return reading.model_copy(update={"columns": reading.columns | {"author": ()}})


def _as_stored(source: Source, stored: Reading, columns: Columns, roles: list[str]) -> Reading:
    """Another label column is taken at once, since no privacy unit depends on it."""
    if columns.encoding and stored.encoding and _codec(columns.encoding) != _codec(stored.encoding):
        raise UpstanderError(f"--encoding is not {stored.encoding}.")
    asked = [role for role in roles if getattr(columns, role) or not stored.columns.get(role)]
    reading = detect.with_columns(source, stored, columns, asked)
    for role in ("text", "author"):
        if stored.columns.get(role) and reading.columns[role] != stored.columns[role]:
            raise UpstanderError(f"--{role}-column is not {formats.quoted(stored.columns[role])}.")
    if stored.quoting == "none":
        majority, line = delimited.quoted_majority(source, stored.encoding, stored.separator)
        if majority > 0:
            raise UpstanderError(f"its cells are now quoted, as on line {line}.")
    texts, first = reading.columns["text"], detect.first_records(source, reading)
    if first and all(field(record, name) is None for record in first for name in texts):
        raise UpstanderError(f"none of its first {len(first)} rows has {formats.quoted(texts)}.")
    return reading


def _read_through(source: Source, reading: Reading) -> Reading:
    deque(formats.records(source, reading), maxlen=0)
    return reading


def _codec(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise UpstanderError(f"there is no encoding {encoding!r:.40}.") from None
