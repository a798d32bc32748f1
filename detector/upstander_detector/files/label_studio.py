"""Which field of Label Studio's exports holds the annotators' answer."""

from collections.abc import Iterator, Sequence
from typing import Any

from upstander_detector.files.json_records import Record, field

ANSWER = "annotations:"
"""With a question's name after it, the column of that question's choices."""


def questions(records: Sequence[Record]) -> list[str]:
    """Those of the full JSON export that are answered by a choice."""
    names = (result.get("from_name") for record in records for result in _results(record))
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def choices(record: Record, question: str) -> Any:
    results = [result for result in _results(record) if result.get("from_name") == question]
    return field(results, "value.choices")


def answers(records: Sequence[Record], others: list[str], label: str, ordered: bool) -> list[str]:
    """Of a flat export's fields that are not Label Studio's own, those that may be the answer.

    JSON-MIN writes what was imported, then `id` unless that was imported too, then the answers.
    """
    for keys in (list(record) for record in records if ordered and "id" in record):
        added = [key for key in keys[keys.index("id") :] if key in others]
        if keys[0] != "id" and added:
            return added
    if not label:
        return others
    values = {name: [str(field(record, name)) for record in records] for name in others}
    alike = [name for name in others if set(values[name]) & set(values[label]) - {"", "None"}]
    later = others[others.index(label) + 1 :] if ordered else []
    return later[-1:] if len(later) == 1 else alike or [label]


def _results(record: Record) -> Iterator[Record]:
    results = field(record, "annotations.result")
    for result in results if isinstance(results, list) else ():
        if field(result, "value.choices") and isinstance(result, dict):
            yield result
