"""Each file format as a stream of numbered rows of text cells."""

import csv
import json
import warnings
import zipfile
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet

from upstander_client.data.header import Cells, Columns, header_score
from upstander_common.errors import UpstanderError

Rows = Generator[tuple[int, Cells], None, None]

HEAD_ROWS = 50
MAX_LINE_CHARACTERS = 10_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000
NESTED = "\0nested"
LISTED = f"{NESTED}:"

_SAMPLE_BYTES = 32_000_000
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932"),
)
# The unit separator stands for a file of one column, whose commas are part of the text.
_SEPARATORS = (",", ";", "\t", "|", "\x1f")


def open_rows(path: Path, columns: Columns) -> tuple[Rows, str]:
    """The file's rows, and in words how it is being read."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _parquet(path), "Parquet"
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, columns), "Excel workbook"
    if suffix in (".xls", ".ods", ".numbers", ".zip", ".gz", ".pdf", ".docx"):
        raise UpstanderError("this format is not read. Use CSV, TSV, JSON Lines, Parquet or xlsx.")
    encoding = columns.encoding or _encoding(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json_lines(_lines(path, encoding)), f"JSON Lines, {encoding}"
    separator = max(_SEPARATORS, key=lambda s: _fit(_delimited(path, encoding, s), columns))
    quoting = csv.QUOTE_MINIMAL
    if separator in "\t\x1f" and not _quotes_pair_up(path, encoding, separator):
        quoting = csv.QUOTE_NONE
    layout = "one column" if separator == "\x1f" else f"separated by {separator!r}"
    return _delimited(path, encoding, separator, quoting, strict=True), f"{layout}, {encoding}"


def head(rows: Rows) -> list[tuple[int, Cells]]:
    """The first rows that hold anything, among which the header is."""
    return list(islice((row for row in rows if not is_blank(row[1])), HEAD_ROWS))


def is_blank(cells: Cells) -> bool:
    """A lone empty cell is not a blank row: it is an empty message in a file of one column."""
    return len(cells) != 1 and not any(cell.strip() for cell in cells)


def _fit(rows: Rows, columns: Columns) -> tuple[int, bool, int]:
    """How well a separator or a sheet reads: its header, no overlong rows, and its width."""
    with closing(rows):
        first = [cells for _, cells in head(rows)]
    if not first:
        return -1, False, 0
    score, position = header_score(first, columns)
    widths = [len(cells) for cells in first[max(position, 0) :]]
    return score, score > 0 and max(widths) == widths[0], max(widths)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        found = chardet.detect(
            file.read(_SAMPLE_BYTES),
            max_bytes=_SAMPLE_BYTES,
            include_encodings=_ENCODINGS,
            compat_names=False,
        )["encoding"]
    if found is None:
        raise UpstanderError("not a text file. A workbook must end in .xlsx, Parquet in .parquet.")
    return found


def _lines(path: Path, encoding: str) -> Generator[str, None, None]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            while line := file.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise UpstanderError(f"a line is over {MAX_LINE_CHARACTERS:,} characters.")
                yield line.removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise UpstanderError(
            f"cannot be read as {encoding}. Name its encoding with --encoding, or save it as UTF-8."
        ) from None


def _delimited(
    path: Path,
    encoding: str,
    separator: str,
    quoting: Any = csv.QUOTE_MINIMAL,
    strict: bool = False,
) -> Rows:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    lines = _lines(path, encoding)
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        if strict:
            raise UpstanderError(
                f"row {number} has a quotation mark that does not pair up. "
                'Inside a quoted message, write each one twice ("").'
            ) from None


def _quotes_pair_up(path: Path, encoding: str, separator: str) -> bool:
    """Spreadsheets quote a TSV's cells, while databases leave a message's own quotes bare."""
    try:
        for _ in _delimited(path, encoding, separator, strict=True):
            pass
    except UpstanderError:
        return False
    return True


def _json_lines(lines: Iterable[str]) -> Rows:
    records = ((n, _record(n, line)) for n, line in enumerate(lines, 1) if line.strip())
    first = list(islice(records, HEAD_ROWS))
    names = {key.strip().casefold(): key for _, record in first for key in record}
    yield 0, list(names.values())
    for number, record in chain(first, records):
        by_name = {key.strip().casefold(): value for key, value in record.items()}
        yield number, _record_cells([by_name.get(name) for name in names])


def _record(number: int, line: str) -> dict[str, object]:
    try:
        record = json.loads(line, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UpstanderError(f"row {number} is not a JSON object. JSON Lines has one on each line.")
    return record


def _parquet(path: Path) -> Rows:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield 0, file.schema_arrow.names
            batches = file.iter_batches(batch_size=1024)
            records = chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, record in enumerate(records, 1):
                yield number, _record_cells(list(record.values()))
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise UpstanderError("not a readable Parquet file. Export it again.") from None


def _workbook(path: Path, columns: Columns) -> Rows:
    import openpyxl

    def rows_of(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # Some exporters write wrong ones, which would hide rows.
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(value is not None for value in values):
                yield number, [_cell(value) for value in values]

    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise UpstanderError(f"unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Use CSV.")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            yield from rows_of(max(shown, key=lambda sheet: _fit(rows_of(sheet), columns)[0]))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError):
        raise UpstanderError("not a readable workbook. Save it again, with no password.") from None


def _record_cells(values: Sequence[object]) -> Cells:
    """A record with nothing in it still counts as a row, unlike a blank line."""
    cells = [_cell(value) for value in values]
    return [""] if is_blank(cells) else cells


def _cell(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return LISTED + ",".join(value)
    if isinstance(value, list | dict):
        return NESTED
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)
