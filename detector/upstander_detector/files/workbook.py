"""The rows of a workbook's sheets."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_detector.files.cells import ROUNDED_FROM, Rounded, cell_text
from upstander_detector.files.source import MAX_LINE_CHARACTERS, Source

Sheet = Iterator[tuple[int, list[str]]]

_MARKUP_OVERHEAD = 4
_NOT_READ = re.compile(r"xl/(media|embeddings|drawings|model|pivotCache|calcChain|vbaProject)")
_END_OF_ROW = re.compile(rb"</(?:\w+:)?(?:row|si)>")


@contextmanager
def sheets(source: Source) -> Iterator[dict[str, Sheet]]:
    """The visible sheets by name. An only sheet goes by none, so it may be renamed."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with source.open() as file:
            _check_size(source, zipfile.ZipFile(file))
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                yield {sheet.title * (len(shown) > 1): _rows(sheet) for sheet in shown}
    except UpstanderError:
        raise
    except Exception:  # Damage comes out of zipfile, zlib and openpyxl as errors of every class.
        raise UpstanderError("not a readable workbook. Save it again, with no password.") from None


def is_header(cells: Sequence[str], header: Sequence[str], texts: Collection[str]) -> bool:
    """Another sheet may order its columns otherwise, or have some more or fewer."""
    names, known = ({name.strip().casefold() for name in row} - {""} for row in (cells, header))
    has_text = any(name.strip().casefold() in names for name in texts)
    return has_text and len(names & known) >= min(2, len(known))


def _check_size(source: Source, book: zipfile.ZipFile) -> None:
    """A row is held in memory whole, and so is every part that has none."""
    source.check_unpacked(sum(part.file_size for part in book.infolist()), _MARKUP_OVERHEAD)
    for part in book.infolist():
        if part.file_size > MAX_LINE_CHARACTERS and not _NOT_READ.match(part.filename):
            with book.open(part) as file:
                length = 0
                for piece in iter(partial(file.read, 1 << 16), b""):
                    length = 0 if _END_OF_ROW.search(piece) else length + len(piece)
                    if length > MAX_LINE_CHARACTERS:
                        raise UpstanderError(
                            f"a row or a cell unpacks to over {MAX_LINE_CHARACTERS:,} bytes."
                        )


def _rows(sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # Some exporters write wrong ones, which would hide rows.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(value is not None for value in values):
            yield number, [_cell(value) for value in values]


def _cell(value: object) -> str:
    huge = isinstance(value, int) and abs(value) >= ROUNDED_FROM
    return Rounded(value) if huge else cell_text(value)
