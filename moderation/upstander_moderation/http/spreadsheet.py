"""Corrections as CSV that a spreadsheet shows and never runs."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from upstander_detector.files.labels import ANY_OF
from upstander_moderation.store import Correction

# Some spreadsheets skip leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\u200b\ufeff]*[=+\-@＝＋－＠]")


def csv_lines(corrections: Iterable[Correction]) -> Iterator[bytes]:
    """The text comes first, so that its quotes hold even where the separator is a semicolon."""
    yield "\ufeff".encode() + _line("text", "label", "time", "id")
    for correction in corrections:
        labels = ANY_OF.join(sorted(correction.labels))
        yield _line(correction.text, labels, correction.time, str(correction.id))


def _line(*cells: str) -> bytes:
    line = io.StringIO()
    inert = [f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells]
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(inert)
    return line.getvalue().encode()
