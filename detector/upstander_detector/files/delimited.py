"""CSV and its relatives, read so that a stray quotation mark cannot join two rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from upstander_common.errors import UpstanderError
from upstander_detector.files.reading import ONE_COLUMN, Quoting, Reading
from upstander_detector.files.source import MAX_LINE_CHARACTERS, SAMPLE_BYTES, Source

SEPARATORS = (",", ";", "\t", "|", ONE_COLUMN)

_REST_OF_CELL = r'[^"]*+(?:""[^"]*+)*+"'
_UNPAIRED = (
    "has a quotation mark that does not pair up. "
    'Put the whole message in quotation marks, and write each one inside it twice ("").'
)
_KNOWN_ROWS = 50


def quoting(source: Source, encoding: str, separator: str, headed: bool) -> Quoting:
    """Spreadsheets quote a TSV's cells, while databases leave a message's own quotes bare.

    Most cells decide, and a tie is refused when it is read, so one row changes no other.
    """
    if separator not in ("\t", ONE_COLUMN):
        return "either"
    if quoted_majority(source, encoding, separator)[0] < 0:
        return "none"
    return "either" if headed or separator != ONE_COLUMN else "within lines"


def quoted_majority(source: Source, encoding: str, separator: str) -> tuple[int, int]:
    """Cells that are quoted less those that only start with the mark, and the first one's line."""
    text = source.start(SAMPLE_BYTES).decode(encoding, "replace").removeprefix("\ufeff")
    opened = rf'(?<![^{separator}\r\n]) *"({_REST_OF_CELL}(?![^{separator}\r\n]))?'
    first = next((cell.start() for cell in re.finditer(opened, text) if cell[1]), 0)
    majority = sum(1 if cell[1] else -1 for cell in re.finditer(opened, text))
    return majority, 1 + text.count("\n", 0, first)


def rows(source: Source, reading: Reading, strict: bool) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in source.lines(reading.encoding, strict):
            lines.append(line)
            yield line

    reader = csv.reader(
        remembered(),
        delimiter=reading.separator,
        quoting=csv.QUOTE_NONE if reading.quoting == "none" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )
    first = islice(rows(source, reading, False), _KNOWN_ROWS) if strict else ()
    known = {(i, _shape(cell)) for _, cells in first for i, cell in enumerate(cells)}
    number, below_header = 1, reading.numbered
    with suppress(csv.Error):
        for cells in reader:
            if strict and below_header and (fault := _fault(lines, cells, reading, known)):
                raise UpstanderError(f"row {number} {fault}")
            below_header = below_header or tuple(cells) == reading.header
            yield number, cells
            number += len(lines)
            lines.clear()
    if strict and lines:
        raise UpstanderError(f"row {number} {_UNPAIRED}")


def _fault(
    lines: Sequence[str], cells: Sequence[str], reading: Reading, known: set[tuple[int, str]]
) -> str:
    """Under `paired`, every row holds an even number of quotation marks. So an added row that
    leaves one open makes the rest of the file odd, and is refused wherever it is closed.
    """
    if len(lines) == 1:
        return _UNPAIRED * (reading.quoting == "paired" and lines[0].count('"') % 2)
    joins = f"has a quotation mark that joins it to the next {len(lines) - 1:,} line(s)"
    if reading.quoting == "within lines":
        return f"{joins}, and in this file each line is a row. Remove the mark, or the line breaks."
    cell = rf'(?<![^{reading.separator}]) *"{_REST_OF_CELL}'
    outside, quoted = re.subn(cell, "", "".join(lines))
    if reading.quoting == "paired" and '"' in outside:
        return _UNPAIRED
    if quoted == 1 and _look_like_rows(lines, cells, reading, known):
        return (
            f"{joins}, which look like rows. Remove the mark or, if they are one message, "
            "put the row's other cells in quotation marks too."
        )
    return ""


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
