"""Who wrote a row: the platform's id, which outlasts a change of name, and every name shown."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from upstander_detector.files.cells import MISSING, cell_text, is_rounded
from upstander_detector.files.json_records import Record

_ENDING = re.compile(r"(?<=.)(?:id|(?:user|nick|global|display|screen|real|full)?name)$")
_NOBODY = MISSING | {"none", "0", "-1"}


@lru_cache(1024)
def person(column: str) -> tuple[str, bool]:
    """Whom a column is about, and whether it is their id: `author.name` and `AuthorID` agree."""
    letters = re.sub(r"[\W_]", "", column[:100].casefold())
    return _ENDING.sub("", letters), letters.endswith("id")


def identifiers(record: Record, column: str) -> tuple[str, list[str]]:
    """The id, if there is one, and the names of the person that a column is about."""
    whom, account, names = person(column)[0], "", []
    for name, value in _fields(record, whom):
        if person(name)[0] != whom or isinstance(value, list | dict):
            continue
        if not person(name)[1]:
            names.append(cell_text(value).strip())
        elif not is_rounded(text := cell_text(value)) and text.strip().casefold() not in _NOBODY:
            account = account or text.strip()
    return account, names


def _fields(record: Record, whom: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if not isinstance(value, dict):
            yield name, value
        elif person(name)[0] == whom:
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
