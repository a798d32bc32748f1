"""A file's numbered records, given how it is to be read."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice, zip_longest
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_common.missing import not_installed
from upstander_detector.files import delimited
from upstander_detector.files.json_records import Document, Record, json_lines, listed
from upstander_detector.files.reading import Reading
from upstander_detector.files.source import Source

Rows = Iterator[tuple[int, list[str]]]
Records = Iterator[tuple[int, Record]]

HEAD_ROWS = 50
MAX_WORKBOOK_BYTES = 2_000_000_000

_ROUNDED_FROM = 1e15


class Rounded(str):
    """A number that was stored with fewer digits than it has."""


def records(source: Source, reading: Reading, strict: bool = True) -> Records:
    if reading.kind == "text":
        yield from _below_header(delimited.rows(source, reading, strict), reading, strict)
    elif reading.kind == "workbook":
        with sheets(source) as found:
            if reading.part not in found:
                raise UpstanderError(f"its sheets are not as before, with {reading.part!r:.80}.")
            yield from _below_header(found[reading.part], reading, strict)
    elif reading.kind == "Parquet":
        yield from _parquet(source)
    elif reading.kind == "JSON":
        yield from listed(Document(source, reading.encoding, strict), reading.part)
    else:
        yield from json_lines(source.lines(reading.encoding, strict))


def head(rows: Rows) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, among which the header is."""
    return list(islice((row for row in rows if not _is_blank(row[1])), HEAD_ROWS))


def _is_blank(cells: Sequence[str]) -> bool:
    """A lone empty cell is not a blank row: it is an empty message in a file of one column."""
    return len(cells) != 1 and not any(cell.strip() for cell in cells)


def _below_header(rows: Rows, reading: Reading, strict: bool) -> Records:
    header, width = list(reading.header), len(reading.header)
    rows = (row for row in rows if not _is_blank(row[1]))
    if not reading.numbered and header not in (cells for _, cells in islice(rows, HEAD_ROWS)):
        raise UpstanderError(f"none of its first {HEAD_ROWS} rows is the header {quoted(header)}.")
    for number, cells in rows:
        # The header comes again where files were joined.
        if width > 1 and (cells == header or not any(cell.strip() for cell in cells)):
            continue
        if strict and any(cell.strip() for cell in cells[width:]):
            raise UpstanderError(
                f"row {number} has {len(cells)} cells, and the header has {width}. "
                "A message that holds the separator must be in quotation marks."
            )
        yield number, dict(zip_longest(header, cells[:width], fillvalue=""))


def _parquet(source: Source) -> Records:
    try:
        import pyarrow
        from pyarrow import parquet
    except ModuleNotFoundError as error:
        raise not_installed("a Parquet file", error) from None
    try:
        with source.open() as data, parquet.ParquetFile(data) as file:
            batches = file.iter_batches(batch_size=1024)
            yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise UpstanderError("not a readable Parquet file. Export it again.") from None


@contextmanager
def sheets(source: Source) -> Iterator[dict[str, Rows]]:
    """The visible sheets by name. An only sheet goes by none, so it may be renamed."""
    import openpyxl

    def rows_of(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # Some exporters write wrong ones, which would hide rows.
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(value is not None for value in values):
                cells = map(cell_text, values)
                pairs = zip(cells, values, strict=True)
                yield number, [Rounded(c) if _is_huge(value, int) else c for c, value in pairs]

    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with source.open() as file:
            if sum(e.file_size for e in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
                raise UpstanderError(f"unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Use CSV.")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                yield {sheet.title * (len(shown) > 1): rows_of(sheet) for sheet in shown}
    except UpstanderError:
        raise
    except Exception:  # Damage comes out of zipfile, zlib and openpyxl as errors of every class.
        raise UpstanderError("not a readable workbook. Save it again, with no password.") from None


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return (Rounded if _is_huge(value, float) else str)(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _is_huge(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and abs(value) >= _ROUNDED_FROM  # type: ignore[arg-type]


def quoted(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{" ".join(name.split())[:40]}"' for name in names[:20])
    return shown + (", …" if len(names) > 20 else "")
