"""A date as people and programs write it."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dateutil import parser

_SINCE_1970 = re.compile(r"(\d{9,10})(\d{3}|\d{6}|\.\d+)?")
# A spreadsheet counts days from the end of 1899. These are the years from 1982 to 2091.
_SERIAL = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")
_SERIAL_START = datetime(1899, 12, 30)
_NUMERIC = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_TIME_ALONE = re.compile(r"(?i)\d\d?:\d\d(?::\d\d)?\s?(?:[ap]m)?")
_LONGEST = 100


def iso(cells: list[str], day_first: Callable[[], bool | None]) -> str:
    """From the first cell with a date, or from a date and a time that stand apart. `day_first` is
    asked about a date such as 01/02/2024, which is left out if it cannot tell.
    """
    times = [cell for cell in cells if _TIME_ALONE.fullmatch(cell)]
    for cell in cells:
        with suppress(ValueError, OverflowError):
            if len(cell) <= _LONGEST and (found := _moment(cell, day_first)):
                if times and found.time() == datetime.min.time():
                    found = datetime.combine(found, parser.parse(times[0]).time())
                return found.isoformat()
    return ""


def order(cells: Iterable[str]) -> bool | None:
    """Whether the day comes first, if some of these dates show it and none disagrees."""
    dates = filter(None, (_NUMERIC.search(cell[:_LONGEST]) for cell in cells))
    shown = {_shows_day_first(date) for date in dates} - {None}
    return shown.pop() if len(shown) == 1 else None


def _shows_day_first(date: re.Match[str]) -> bool | None:
    """Nobody writes the month first with dots."""
    return False if int(date[3]) > 12 else True if int(date[1]) > 12 or date[2] == "." else None


def _moment(cell: str, day_first: Callable[[], bool | None]) -> datetime | None:
    if since := _SINCE_1970.fullmatch(cell):
        return datetime.fromtimestamp(float(f"{since[1]}.{(since[2] or '0').lstrip('.')}"), UTC)
    if _SERIAL.fullmatch(cell):
        return _SERIAL_START + timedelta(seconds=round(86_400 * float(cell.replace(",", "."))))
    with suppress(ValueError):
        return datetime.fromisoformat(cell)
    first: bool | None = False
    if (date := _NUMERIC.search(cell)) and int(date[1]) != int(date[3]):
        first = _shows_day_first(date)
        first = day_first() if first is None else first
    if first is None or not re.search(r"\D", cell):
        return None
    # dateutil reads "GMT+1" as POSIX does, an hour behind, and fills in whatever is missing.
    cell = re.sub(r"(?:UTC|GMT)(?=[+-])| \(.*\)$", "", " ".join(cell.split()))
    with warnings.catch_warnings(action="ignore"):
        one, other = (parser.parse(cell, default=datetime(n, n, n), dayfirst=first) for n in (1, 3))
    return one if one == other else None
