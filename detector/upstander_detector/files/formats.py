"""The numbered records of some files, given how they are to be read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, islice, zip_longest

from upstander_common.errors import UpstanderError
from upstander_common.missing import not_installed
from upstander_detector.files import delimited, whatsapp, workbook
from upstander_detector.files.archive import Files
from upstander_detector.files.cells import quoted
from upstander_detector.files.json_records import FOLDER, Document, Records, json_lines, listed
from upstander_detector.files.reading import Reading
from upstander_detector.files.source import Malformed, Source

Head = list[tuple[int, list[str]]]

HEAD_ROWS = 50

_PARQUET_BATCH = 1024


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except UpstanderError as error:
        raise UpstanderError(f"{name}: {error}") from None


def records(files: Files, reading: Reading, strict: bool = True) -> Records:
    """The numbers run on from one file or sheet to the next. Without `strict` it is a first look,
    which takes only the start of a pipe.
    """
    before = 0
    for source in files.sources:
        number, name = 0, source.path.name
        with naming(name) if files.packed else nullcontext():
            for number, record in _records(source, reading, strict, files.notes):
                if files.packed and isinstance(record, Malformed):
                    record = Malformed(f"{name}: {record}")
                elif files.packed and isinstance(record, dict):
                    record[FOLDER] = source.path.parent.name
                yield before + number, record
        before += number


def _records(source: Source, reading: Reading, strict: bool, notes: dict[str, None]) -> Records:
    if reading.kind == "text":
        return _below_header(delimited.rows(source, reading, strict), reading, strict)
    if reading.kind == "workbook":
        return _sheets(source, reading, strict, notes)
    if reading.kind == "Parquet":
        return _parquet(source)
    if reading.kind == "JSON":
        return listed(Document(source, reading.encoding, strict), reading.part)
    by_line = whatsapp.records if reading.kind == "WhatsApp" else json_lines
    return by_line(source.lines(reading.encoding, strict), reading.encoding)


def head(rows: Iterable[tuple[int, list[str] | Malformed]]) -> Head:
    """The first rows that hold anything, among which the header is."""
    found = ((n, cells) for n, cells in rows if isinstance(cells, list) and not _is_blank(cells))
    return list(islice(found, HEAD_ROWS))


def _is_blank(cells: Sequence[str]) -> bool:
    """A lone empty cell is not a blank row: it is an empty message in a file of one column."""
    return len(cells) != 1 and not any(cell.strip() for cell in cells)


def _below_header(rows: delimited.Rows, reading: Reading, strict: bool) -> Records:
    header, width = list(reading.header), len(reading.header)
    rows = (row for row in rows if not _is_blank(row[1]))
    if not reading.numbered:
        for number, cells in islice(rows, HEAD_ROWS):
            if cells == header:
                break
            if isinstance(cells, Malformed):
                yield number, cells
        else:
            raise UpstanderError(
                f"none of its first {HEAD_ROWS} rows is the header {quoted(header)}."
            )
    for number, cells in rows:
        if isinstance(cells, Malformed):
            yield number, cells
        elif width > 1 and (cells == header or not any(cell.strip() for cell in cells)):
            continue  # The header comes again where files were joined.
        elif strict and any(cell.strip() for cell in cells[width:]):
            cause = f"row {number} has {len(cells)} cells, and the header has {width}."
            advice = " A message that holds the separator must be in quotation marks."
            yield number, Malformed(cause + advice * (reading.kind == "text"))
        else:
            yield number, dict(zip_longest(header, cells[:width], fillvalue=""))


def _sheets(source: Source, reading: Reading, strict: bool, notes: dict[str, None]) -> Records:
    texts, before, read = reading.columns.get("text"), 0, False
    with workbook.sheets(source) as sheets:
        for name, rows in sheets.items():
            first, number = head(rows), 0
            headers = (c for _, c in first if workbook.is_header(c, reading.header, texts or ()))
            if name == reading.part:
                own = reading
            elif not reading.verbatim and (header := next(headers, None)):
                own = reading.model_copy(update={"header": tuple(header)})
            else:
                if first and texts:
                    cause = "the site reads one" if reading.verbatim else "it lacks the header"
                    notes[f"the sheet {quoted([name])} was not read, as {cause}."] = None
                continue
            for number, record in _below_header(chain(first, rows), own, strict):
                if name and isinstance(record, Malformed):
                    record = Malformed(f"sheet {quoted([name])}: {record}")
                yield before + number, record
            before, read = before + number, True
    if not read:
        raise UpstanderError(f"its sheets are not as before, with {reading.part!r:.80}.")


def _parquet(source: Source) -> Records:
    try:
        import pyarrow
        from pyarrow import parquet
    except ModuleNotFoundError as error:
        raise not_installed("a Parquet file", error) from None
    try:
        with source.open() as data, parquet.ParquetFile(data) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            source.check_unpacked(size := sum(group.total_byte_size for group in groups))
            # One huge value can be stored once, and stand in every row of a batch.
            rows = source.max_bytes // (size + 1) + 1 if source.max_bytes else _PARQUET_BATCH
            batches = file.iter_batches(batch_size=min(rows, _PARQUET_BATCH))
            yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise UpstanderError("not a readable Parquet file. Export it again.") from None
