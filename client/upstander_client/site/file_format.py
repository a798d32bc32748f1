"""A site's way of reading its file: worked out once, kept in its folder, and then held to.

Were it worked out at each start, one added row could respell all the others, and they would be
new messages with a fresh budget.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_detector.files import delimited, detect, formats
from upstander_detector.files.archive import Files
from upstander_detector.files.cells import quoted
from upstander_detector.files.formats import naming
from upstander_detector.files.header import Columns
from upstander_detector.files.json_records import Record, field
from upstander_detector.files.reading import Reading
from upstander_detector.files.source import Malformed, Source
from upstander_detector.files.table import Row, Table, log

READING = "reading.toml"

_COMMENT = "# How this site's file is read. Change it with: upstander data settle\n"
_QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)++"')
# Fewer rows in another spelling are strays, and more show that the export has changed.
_STRAYS = 2


class SiteTable(Table):
    """Guarantee: a row is read, or skipped as malformed, whatever the other rows hold."""

    def __init__(
        self,
        data: Path,
        columns: Columns,
        reading: Reading,
        pseudonym: Callable[[str], str] | None = None,
        needs_author: bool = True,
        announce: bool = True,
    ) -> None:
        super().__init__(data, columns, pseudonym=pseudonym, reading=reading, announce=announce)
        self._needs_author = needs_author
        self._code_page = bool(reading.encoding) and not _codec(reading.encoding).startswith("utf")
        self.skipped: list[tuple[int, str]] = []
        """Each malformed row's number and the cause. It is complete after the last row."""

    def __iter__(self) -> Iterator[Row]:
        self.skipped = []
        return super().__iter__()

    def _malformed(self, number: int, cause: str) -> None:
        self.skipped.append((number, str(cause)))

    def _row(self, number: int, record: Record) -> Row | None:
        """A message that was saved again in another spelling would get a fresh budget."""
        row = super()._row(number, record)
        if row and self._code_page and _is_utf8(row.text, self.reading.encoding):
            raise UpstanderError(f"it is UTF-8, and not {self.reading.encoding}.")
        if row and self.reading.quoting == "none" and _QUOTED_CELL.fullmatch(row.text):
            raise UpstanderError("its text is quoted, and this file's cells are not.")
        return row

    def _names(self, record: Record) -> list[str]:
        with suppress(*() if self._needs_author else (UpstanderError, UnicodeError)):
            return super()._names(record)
        return []


def site_table(
    folder: Path,
    data: Path,
    columns: Columns | None = None,
    pseudonym: Callable[[str], str] | None = None,
    store: bool = True,
    needs_author: bool = True,
    booked: bool = False,
) -> SiteTable:
    """Without `needs_author`, authors are read if the file has them, and that it has none is
    stored too. `booked` says that the ledger has rows, which were read verbatim.
    """
    columns, path = columns or Columns(), folder / READING
    stored = Reading.read(path) if path.exists() else None
    roles = ["text", "label"] + ["author"] * bool(columns.author or (pseudonym and needs_author))
    try:
        with naming(data):
            files = _files(data)
            if stored:
                reading = _as_stored(files, stored, columns, roles)
            else:
                reading = _first(files, columns, roles).model_copy(update={"verbatim": booked})
            if pseudonym and "author" not in reading.columns:
                reading = _with_any_author(files, reading, columns)
        _check_some_row(SiteTable(data, columns, reading, pseudonym, needs_author, announce=False))
    except UpstanderError as error:
        if stored is None or not data.exists():
            raise
        raise UpstanderError(
            f"{error} This site reads its file as {path} says. "
            f"If the export has really changed, run: upstander data settle {folder} {data}"
        ) from None
    if store and reading != stored:
        reading.write(path, _COMMENT)
        log.info("Stored in %s how this site's file is read.", path)
    return SiteTable(data, columns, reading, pseudonym, needs_author)


def settle_again(folder: Path, data: Path, columns: Columns) -> Reading:
    """A verbatim reading stays so while the text keeps its column, for the ledger's sake."""
    with naming(data):
        reading = _first(
            _files(data), columns, ["text", "label"] + ["author"] * bool(columns.author)
        )
    with suppress(UpstanderError):
        stored = Reading.read(folder / READING)
        if stored.columns.get("text") == reading.columns["text"]:
            reading = reading.model_copy(update={"verbatim": stored.verbatim})
    _check_some_row(SiteTable(data, columns, reading, announce=False))
    reading.write(folder / READING, _COMMENT)
    return reading


def _files(data: Path) -> Files:
    if str(data) == "-" or data.is_fifo():
        raise UpstanderError("a site reads its messages more than once. Give it a file.")
    return Files(data)


def _first(files: Files, columns: Columns, roles: list[str]) -> Reading:
    """The whole file has been read under what this returns."""
    reading = detect.detect(files, columns, roles)
    guess = _codec(reading.encoding) if reading.encoding and not columns.encoding else "utf"
    # One long row can tip a guess between code pages, and so respell every other row.
    if not guess.startswith(("utf", "ascii", "cp1252")):
        raise UpstanderError(
            f"it may be {guess}, but a site does not guess. Name it with --encoding."
        )
    _check_spelling(files.sources[0], reading)
    if reading.kind != "text" or reading.quoting != "either":
        _survey(files, reading)
        return reading
    paired, by_line = (
        reading.model_copy(update={"quoting": q}) for q in ("paired", "within lines")
    )
    faults, spanning = _survey(files, paired)
    return by_line if faults and not spanning and _survey(files, by_line)[0] < faults else paired


def _survey(files: Files, reading: Reading) -> tuple[int, bool]:
    """How many rows are malformed, and whether any other spans lines."""
    faults, spanning = 0, False
    for _, record in formats.records(files, reading):
        if isinstance(record, Malformed):
            faults += 1
        elif reading.kind == "text":
            spanning = spanning or any("\n" in cell for cell in record.values())
    return faults, spanning


def _check_some_row(table: SiteTable) -> None:
    if next(iter(table), None) is None and table.skipped:
        raise UpstanderError(f"{table.name}: no row can be read: {table.skipped[0][1]}")


def _with_any_author(files: Files, reading: Reading, columns: Columns) -> Reading:
    try:
        return detect.with_columns(files, reading, columns, ["author"])
    except UpstanderError:
        return reading.model_copy(update={"columns": reading.columns | {"author": ()}})


def _as_stored(files: Files, stored: Reading, columns: Columns, roles: list[str]) -> Reading:
    """Another label column is taken at once, since no privacy unit depends on it."""
    if columns.encoding and stored.encoding and _codec(columns.encoding) != _codec(stored.encoding):
        raise UpstanderError(f"--encoding is not {stored.encoding}.")
    given = {role: (name,) for role in roles if (name := getattr(columns, role))}
    known = {role: names for role, names in stored.columns.items() if names}
    asked = [
        role for role in roles if role not in known or given.get(role, known[role]) != known[role]
    ]
    reading = detect.with_columns(files, stored, columns, asked) if asked else stored
    for role in ("text", "author"):
        if role in known and reading.columns[role] != known[role]:
            raise UpstanderError(f"--{role}-column is not {quoted(known[role])}.")
    _check_spelling(files.sources[0], reading)
    texts, first = reading.columns["text"], detect.first_records(files, reading)
    if first and all(field(record, name) is None for record in first for name in texts):
        raise UpstanderError(f"none of its first {len(first)} rows has {quoted(texts)}.")
    return reading


def _check_spelling(source: Source, reading: Reading) -> None:
    if reading.encoding and not _codec(reading.encoding).startswith("utf"):
        lines, others = source.utf8_lines()
        if len(lines) > others + _STRAYS:
            raise UpstanderError(f"line {lines[0]} is UTF-8, and not {reading.encoding}.")
    if reading.quoting == "none":
        majority, line = delimited.quoted_majority(source, reading.encoding, reading.separator)
        if majority > _STRAYS:
            raise UpstanderError(f"its cells are now quoted, as on line {line}.")


def _is_utf8(text: str, code_page: str) -> bool:
    with suppress(UnicodeError):
        return not text.encode(code_page).decode().isascii()
    return False


def _codec(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise UpstanderError(f"there is no encoding {encoding!r:.40}.") from None
