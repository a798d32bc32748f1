"""The counts of items by status and by target. Whatever changes an item updates them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    Connection,
    Select,
    Subquery,
    case,
    delete,
    func,
    insert,
    select,
    true,
    update,
)

from upstander_moderation.queue.urgency import ALONE, DANGER, boost
from upstander_moderation.store.tables import context, counts, items, targets

HARMFUL = items.c.harmful == true()
UNREAD = "unread"
"""Counted beside the statuses: the messages that were allowed in a language that no model reads."""

_ROWS_AT_ONCE = 500

Target = tuple[str, str | None]
"""A space and a name."""


def in_parts(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    return (numbers[i : i + _ROWS_AT_ONCE] for i in range(0, len(numbers), _ROWS_AT_ONCE))


def sizes(connection: Connection) -> dict[str, int]:
    return {row.status: row.size for row in connection.execute(select(counts))}


def size_up_to(connection: Connection, query: Select[Any], most: int) -> int:
    some = query.limit(most).subquery()
    return connection.execute(select(func.count()).select_from(some)).scalar_one()


def resize(connection: Connection, changes: Mapping[str, int]) -> None:
    for status, change in changes.items():
        resized = update(counts).where(counts.c.status == status)
        if not connection.execute(resized.values(size=counts.c.size + change)).rowcount:
            connection.execute(insert(counts), {"status": status, "size": change})


def abuse_of(space: str, name: str) -> Subquery:
    """The author and time of each harmful message to one person, with a pile-on's other parts."""
    own = select(*items.c["author", "written"]).filter_by(target=name, space=space).where(HARMFUL)
    parts = select(*context.c["author", "written"]).filter_by(target=name, space=space)
    return own.union_all(parts.join(items).where(HARMFUL)).subquery()


def recount(connection: Connection, changed: Iterable[Target]) -> None:
    """Counts each target's harmful messages again, and ranks their items if that moves them."""
    for space, name in set(changed):
        if not name:
            continue
        dropped = delete(targets).filter_by(name=name, space=space).returning(targets.c.messages)
        before, abuse = connection.scalar(dropped) or 0, abuse_of(space, name).c
        measures = select(
            func.count().label("messages"),
            func.count(abuse.author.distinct()).label("authors"),
            func.min(abuse.written).label("first"),
            func.max(abuse.written).label("last"),
        )
        now = connection.execute(measures).one()
        if now.messages:
            connection.execute(insert(targets), {"name": name, "space": space, **now._asdict()})
        if boost(now.messages) != boost(before):
            theirs = update(items).filter_by(target=name, space=space)
            connection.execute(theirs.values(priority=_priority(now.messages)))


def rank(connection: Connection, numbers: Sequence[int]) -> None:
    """For items that have changed. Their targets are counted again first."""
    aimed: dict[Target, list[int]] = {}
    for some in in_parts(numbers):
        query = select(*items.c["id", "space", "target"]).where(items.c.id.in_(some))
        for number, space, name in connection.execute(query):
            aimed.setdefault((space, name), []).append(number)
    recount(connection, aimed)
    for (space, name), theirs in aimed.items():
        size = name and connection.scalar(
            select(targets.c.messages).filter_by(name=name, space=space)
        )
        for some in in_parts(theirs):
            ranked = update(items).where(items.c.id.in_(some))
            connection.execute(ranked.values(priority=_priority(size or 0)))


def _priority(messages: int) -> Any:
    alone = case((items.c.group_id.is_(None), ALONE), else_=0)
    return items.c.base + case((items.c.base >= DANGER, alone), (HARMFUL, boost(messages)), else_=0)
