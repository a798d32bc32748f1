"""The counts of items by status and by target. Whatever changes an item updates them."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, Select, case, delete, func, insert, select, true, update

from upstander_moderation.queue.urgency import boost
from upstander_moderation.store.tables import counts, items, targets

HARMFUL = items.c.harmful == true()
MEASURES = (
    func.count().label("messages"),
    func.count(items.c.author.distinct()).label("authors"),
    func.min(items.c.written).label("first"),
    func.max(items.c.written).label("last"),
)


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


def recount(connection: Connection, names: Iterable[str | None], changed: Iterable[int]) -> None:
    """Counts each target's harmful messages again, and ranks the items that this moves."""
    numbers = list(changed)
    for name in set(filter(None, names)):
        dropped = delete(targets).where(targets.c.name == name).returning(targets.c.messages)
        before = connection.scalar(dropped) or 0
        now = connection.execute(select(*MEASURES).where(items.c.target == name, HARMFUL)).one()
        if now.messages:
            connection.execute(insert(targets), {"name": name, **now._asdict()})
        moved = [items.c.target == name]
        if boost(now.messages) == boost(before):
            # The added nothing has SQLite look up the few that changed, and not walk them all.
            moved = [items.c.id.in_(numbers), items.c.target + "" == name]
        priority = items.c.base + case((HARMFUL, boost(now.messages)), else_=0)
        connection.execute(update(items).where(*moved).values(priority=priority))
