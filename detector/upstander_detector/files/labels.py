"""The labels that a row states, in one cell or in a column for each."""

import ast
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_common.task import canonical
from upstander_detector.files.cells import MISSING, cell_text

# A label that holds this sign stands for any of its parts.
ANY_OF = "|"
NO_FLAG = "none"

_YES, _NO = ("true", "yes", "y", "x"), ("false", "no", "n")
_ANY_HARM = ("harmful", "toxic", "toxicity")
_MOST_LISTED = 10_000


def in_cell(value: Any, separator: str = "", role: str = "label") -> list[str]:
    """A list may be written out in a CSV's cell, and Label Studio wraps one in `choices`."""
    if isinstance(value, str) and value.startswith(("[", "{")) and len(value) <= _MOST_LISTED:
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            value = ast.literal_eval(value)
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise UpstanderError(f"the {role} is a list or an object that holds more than names.")
    names = map(cell_text, items)
    return [part for name in names for part in name.split(separator)] if separator else [*names]


def in_flags(values: Mapping[str, Any]) -> list[str]:
    """An empty cell was not asked about, so a row is harmless only if it has no such cell, or if
    a column that covers every kind of harm says so.
    """
    said = {name: flag(value) for name, value in values.items()}
    chosen = [name.rpartition(".")[2] for name, yes in said.items() if yes]
    cleared = any(yes is False and canonical(name) in _ANY_HARM for name, yes in said.items())
    return chosen or [NO_FLAG] * (cleared or None not in said.values())


def flag(value: Any) -> bool | None:
    """A share of annotators is a yes from a half. Jigsaw marks rows that it left out with -1."""
    text = canonical(cell_text(value))
    if text in MISSING or text == "-1":
        return None
    with suppress(ValueError):
        share = float(text in _YES) if text in _YES + _NO else float(text.replace(",", "."))
        if 0 <= share <= 1:
            return share >= 0.5
    raise UpstanderError(f"a label's column holds {text!r:.40}, and must hold 0 or 1.")


def renamed(names: list[str], new: Mapping[str, str]) -> list[str]:
    """Sorted, in one spelling, and without the ways in which programs write that there is none."""

    def one(name: str) -> str:
        if (label := canonical(name)) in new:
            return new[label]
        if ANY_OF in name:
            return ANY_OF.join(sorted({one(part) for part in name.split(ANY_OF)} - {""}))
        return "" if label in MISSING else label

    return sorted({one(name) for name in names} - {""})
