"""A value of any type, as the text of a cell."""

import re
from collections.abc import Sequence

ROUNDED_FROM = 1e15
# The ways in which programs write that there is no value.
MISSING = frozenset(("", "null", "nan", "na", "n/a", "#n/a", "<na>", "\\n"))

_EXPONENT = re.compile(r"\d([.,]\d+)?e\+\d+")


class Rounded(str):
    """A number that was stored with fewer digits than it has."""


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return (Rounded if abs(value) >= ROUNDED_FROM else str)(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def first_text(value: object) -> str:
    """For what is optional, where a list gives its first value and an object gives none."""
    value = value[0] if isinstance(value, list) and value else value
    return "" if isinstance(value, list | dict) else cell_text(value).strip()


def is_rounded(text: str) -> bool:
    return isinstance(text, Rounded) or bool(_EXPONENT.fullmatch(text.strip().casefold()))


def quoted(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{" ".join(name.split())[:40]}"' for name in names[:20])
    return shown + (", …" if len(names) > 20 else "")
