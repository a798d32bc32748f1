"""CSV and its relatives, read so that a stray quotation mark cannot join two rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import Any

from upstander_detector.files.reading import ONE_COLUMN, Quoting, Reading
from upstander_detector.files.source import (
    MAX_LINE_CHARACTERS,
    SAMPLE_BYTES,
    Malformed,
    Source,
    undecodable,
)

Rows = Iterator[tuple[int, list[str] | Malformed]]

SEPARATORS = (",", ";", "\t", "|", ONE_COLUMN)

_REST_OF_CELL = r'[^"]*+(?:""[^"]*+)*+"'
_UNPAIRED = (
    "has a quotation mark that does not pair up. "
    'Put the whole message in quotation marks, and write each one inside it twice ("").'
)
_UNCLOSED = (
    "has a quotation mark that does not pair up within its line, and in this file each line is a "
    "row. Remove the mark."
)
_IF_MEANT = ' If messages do span lines, put all of them in quotation marks, under a header "text".'
_KNOWN_ROWS = 50


def quoting(source: Source, reading: Reading, notes: dict[str, None]) -> Quoting:
    """Spreadsheets quote a TSV's cells, while databases leave a message's own quotes bare.

    Most cells decide, and a tie is refused when it is read, so one row changes no other.
    """
    if reading.separator not in ("\t", ONE_COLUMN):
        return "either"
    if quoted_majority(source, reading.encoding, reading.separator)[0] < 0:
        return "none"
    if reading.separator == "\t":
        return "either"
    return "within lines" if reading.numbered else _one_column(source, reading.encoding, notes)


def _one_column(source: Source, encoding: str, notes: dict[str, None]) -> Quoting:
    """Here two stray marks look just like a message of several lines, unless the file shows that a
    program wrote it: one quotes every comma, or ends a row otherwise than a message's line.
    """
    text = source.start(SAMPLE_BYTES).decode(encoding, "replace")
    cell = re.compile(rf'(?<![^\r\n])"{_REST_OF_CELL}(?![^\r\n])')
    quoted, (_, _, bare) = list(cell.finditer(text)), cell.sub("", text).partition("\n")
    joined = [found for found in quoted if "\n" in found[0]]
    if not joined or (text.partition("\n")[0].endswith("\r") and "\r" not in joined[0][0]):
        return "either"
    if '"' not in bare and (not bare.strip() or len(quoted) > 1) and "," not in bare:
        return "either"
    if '"' in bare or "," in bare or joined[0][0].strip().count("\n") > 1:
        return "within lines"
    line = 1 + text.count("\n", 0, joined[0].start())
    notes[f"quotation marks join lines {line} and {line + 1}, which were read as one row."] = None
    return "either"


def quoted_majority(source: Source, encoding: str, separator: str) -> tuple[int, int]:
    """Cells that are quoted less those that only start with the mark, and the first one's line."""
    text = source.start(SAMPLE_BYTES).decode(encoding, "replace").removeprefix("\ufeff")
    opened = rf'(?<![^{separator}\r\n]) *"({_REST_OF_CELL}(?![^{separator}\r\n]))?'
    first = next((cell.start() for cell in re.finditer(opened, text) if cell[1]), 0)
    majority = sum(1 if cell[1] else -1 for cell in re.finditer(opened, text))
    return majority, 1 + text.count("\n", 0, first)


def rows(source: Source, reading: Reading, strict: bool) -> Rows:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    lines = source.lines(reading.encoding, strict)
    if not strict:
        return _as_they_come(lines, reading, None)
    if reading.quoting in ("paired", "within lines"):
        return _Apart(lines, reading).rows()
    first = islice(rows(source, reading, False), _KNOWN_ROWS)
    known = {(i, _shape(cell)) for _, cells in first for i, cell in enumerate(cells)}
    return _as_they_come(lines, reading, known)


def _reader(lines: Iterable[str], reading: Reading, strict: bool) -> Any:
    quoting: Any = csv.QUOTE_NONE if reading.quoting == "none" else csv.QUOTE_MINIMAL
    return csv.reader(
        lines, delimiter=reading.separator, quoting=quoting, skipinitialspace=True, strict=strict
    )


def _as_they_come(
    source: Iterable[str], reading: Reading, known: set[tuple[int, str]] | None
) -> Rows:
    """Without `known`, the shapes of the first rows' cells, this is a first look with no faults."""
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in source:
            lines.append(line)
            yield line

    number, below_header = 1, reading.numbered
    with suppress(csv.Error):
        for cells in _reader(remembered(), reading, known is not None):
            fault = None if known is None else undecodable(lines, number, reading.encoding)
            if known and below_header and len(lines) > 1:
                fault = fault or _joined_rows(number, lines, cells, reading, known)
            below_header = below_header or tuple(cells) == reading.header
            yield number, fault or cells
            number += len(lines)
            lines.clear()
    if known is not None and lines:
        yield number, Malformed(f"row {number} {_UNPAIRED}")


class _Apart:
    """Rows whose ends can be found again after a malformed one.

    Under `paired`, a row ends at the first line that makes its quotation marks even. A line that
    opens no well-formed row is left out alone, and the next line starts afresh.
    """

    def __init__(self, lines: Iterator[str], reading: Reading) -> None:
        self._source, self._reading = enumerate(lines, 1), reading
        self._ahead: dict[int, str] = {}

    def rows(self) -> Rows:
        reading, number, below_header = self._reading, 1, self._reading.numbered
        while (line := self._line(number)) is not None:
            paired = reading.quoting == "paired" and below_header
            cells = None if paired and line.count('"') % 2 else self._cells([line])
            lines, fault = [line], None
            if cells is None and (paired or not below_header) and (found := self._spanning(number)):
                fault = _joined_rows(number, *found, reading, set()) if below_header else None
                last = number + len(found[0]) - 1
                filled = sum(bool(cell.strip()) for cell in found[1])
                doubtful = fault or (below_header and filled != len(reading.header))
                lines, cells = (lines, None) if doubtful and self._opens_a_row(last) else found
            if cells is None:
                cause = _UNCLOSED + _IF_MEANT * (reading.separator == ONE_COLUMN)
                fault = Malformed(f"row {number} {_UNPAIRED if paired else cause}")
            yield number, undecodable(lines, number, reading.encoding) or fault or cells or []
            below_header = below_header or tuple(cells or ()) == reading.header
            for _ in lines:
                del self._ahead[number]
                number += 1

    def _opens_a_row(self, number: int) -> bool:
        """A message that starts with a comma or a line break can seem to close a stray mark."""
        found = self._spanning(number)
        return found is not None and not self._spanning(number + len(found[0]) - 1)

    def _spanning(self, first: int) -> tuple[list[str], list[str]] | None:
        """The lines and cells of a well-formed row that starts on this line and ends on another."""
        lines, size = [self._ahead[first]], 0
        if not lines[0].count('"') % 2:
            return None
        for number in count(first + 1):
            if (line := self._line(number)) is None or size > MAX_LINE_CHARACTERS:
                return None
            lines.append(line)
            size += len(line)
            if line.count('"') % 2:
                break
        cells = self._cells(lines)
        return (lines, cells) if cells and '"' not in _unquoted(lines, self._reading)[0] else None

    def _cells(self, lines: list[str]) -> list[str] | None:
        with suppress(csv.Error, ValueError):
            (cells,) = _reader(lines, self._reading, True)
            return list(cells)
        return None

    def _line(self, number: int) -> str | None:
        if number not in self._ahead:
            self._ahead.update(islice(self._source, 1))
        return self._ahead.get(number)


def _unquoted(lines: Sequence[str], reading: Reading) -> tuple[str, int]:
    """What lies outside the quoted cells, and how many those are."""
    return re.subn(rf'(?<![^{reading.separator}]) *"{_REST_OF_CELL}', "", "".join(lines))


def _joined_rows(
    number: int, lines: list[str], cells: list[str], reading: Reading, known: set[tuple[int, str]]
) -> Malformed | None:
    if _unquoted(lines, reading)[1] != 1 or not _look_like_rows(lines, cells, reading, known):
        return None
    return Malformed(
        f"row {number} has a quotation mark that joins it to the next {len(lines) - 1:,} line(s), "
        "which look like rows. Remove the mark or, if they are one message, put the row's other "
        "cells in quotation marks too."
    )


def _look_like_rows(
    lines: Sequence[str], cells: Sequence[str], reading: Reading, known: set[tuple[int, str]]
) -> bool:
    """Two stray quotation marks make valid CSV. What gives them away is that the lines between
    have a row's width, and hold values like the other columns' where prose would have phrases.
    """
    width = len(reading.header)
    split = [line.rstrip("\r\n").split(reading.separator) for line in lines if line.strip()]
    at = next(i for i, cell in enumerate(cells) if "\n" in cell or "\r" in cell)
    # Each line's other cells, of those that would lie inside the quotation marks.
    others = [[*enumerate(p[:at])] for p in split[1:] if len(p) == width > at and p[at][:1] != " "]
    # The message that opens them may hold the separator, so its cells count from the end.
    ends = [p for p in split[:-1] if len(p) == width or (p is split[0] and len(p) > width)]
    others += [[(i, p[i - width]) for i in range(at + 1, width)] for p in ends]
    others = [filled for line in others if (filled := [(i, _shape(c)) for i, c in line if c])]
    others = [line for line in others if not any(cell[0] == " " for _, cell in line)]
    if not others or 2 * len(others) < len(split):
        return False
    known = known | set(enumerate(map(_shape, cells)))
    usual = sum(2 * len(known.intersection(line)) >= len(line) for line in others)
    words = all(" " not in cell for line in others for _, cell in line)
    return 2 * usual >= len(others) or (words and len(others) >= len(lines) - 1 >= 2)


def _shape(cell: str) -> str:
    return re.sub(r"\d", "0", cell[:100])
