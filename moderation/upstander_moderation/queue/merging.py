"""Taking a backup's queue into one that was started after the first was lost."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Table, func, insert, select

from upstander_moderation.queue import sums
from upstander_moderation.store import tables
from upstander_moderation.store.moving import add_corrections, number_on
from upstander_moderation.store.options import options

_ROWS_AT_ONCE = 1_000
# Each table's columns that hold a number, with the table whose numbers those are.
_NUMBERS = {
    "messages": {"id": "messages"},
    "cases": {"id": "cases"},
    "items": {"id": "messages", "group_id": "messages", "case_id": "cases"},
    "context": {"item": "messages", "message": "messages"},
    "actions": {"id": "actions", "item": "messages"},
    "notes": {"id": "notes", "case_id": "cases", "item": "messages"},
    "deliveries": {"id": "deliveries", "item": "messages"},
    "audit": {"id": "audit"},
}


def are_related(one: Connection, other: Connection) -> bool:
    return bool({*options(one).origins} & {*options(other).origins})


def merge(backup: Connection, queue: Connection) -> None:
    """The backup's numbers go on from the queue's. Where they disagree, the queue is the newer."""
    shifts = {
        name: queue.scalar(select(func.max(tables.metadata.tables[name].c.id))) or 0
        for name, columns in _NUMBERS.items()
        if columns.get("id") == name
    }
    # A correction outlives its decision, and must not be taken for a later decision's.
    oldest = queue.scalar(select(func.max(tables.corrections.c.action))) or 0
    shifts["actions"] = max(shifts["actions"], oldest)
    posts = set(map(tuple, queue.execute(select(*tables.messages.c["identity", "source"]))))
    for name, columns in _NUMBERS.items():
        table = tables.metadata.tables[name]
        for rows in backup.execute(select(table)).mappings().partitions(_ROWS_AT_ONCE):
            queue.execute(insert(table), [_moved(row, columns, shifts, posts) for row in rows])
        if name in shifts:
            number_on(queue, table)
    add_corrections(backup, queue, shifts["actions"])
    for table in (tables.accounts, tables.alerts, tables.settings):
        _add_missing(backup, queue, table)
    sums.resize(queue, Counter(sums.sizes(backup)))
    sums.recount(queue, map(tuple, backup.execute(select(*tables.targets.c["space", "name"]))))


def _moved(
    row: Mapping[Any, Any], columns: dict[str, str], shifts: dict[str, int], posts: set[Any]
) -> dict[str, Any]:
    new = {**row, **{name: row[name] and row[name] + shifts[of] for name, of in columns.items()}}
    if (row.get("identity"), row.get("source")) in posts:
        new["identity"] = None
    if "body" in row:
        report = json.loads(row["body"])
        new["body"] = json.dumps(report | {"data": report["data"] | {"item": new["item"]}})
    return new


def _add_missing(backup: Connection, queue: Connection, table: Table) -> None:
    (key,) = table.primary_key
    known = set(queue.scalars(select(key)))
    for row in backup.execute(select(table)).mappings().all():
        if row[key.name] not in known:
            queue.execute(insert(table), dict(row))
