"""The counts of items by status and by target. Whatever changes an item updates them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    Connection,
    Integer,
    Select,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    true,
    update,
)

from upstander_moderation.queue.urgency import ALONE, DANGER, boost
from upstander_moderation.store.tables import Words, context, counts, items, targets

HARMFUL = items.c.harmful == true()
UNREAD = "unread"
"""Counted beside the statuses: the messages that were allowed in a language that no model reads."""

# Building a statement takes longer than running it, so those for every message are built once.
_SPACE, _PERSON = bindparam("in_space", type_=Words), bindparam("person", type_=Words)
_AIMED = items.c.target == _PERSON, items.c.space == _SPACE
_PARTS = select(*context.c["author", "written"]).filter_by(target=_PERSON, space=_SPACE)
_OWN = select(*items.c["author", "written"]).where(*_AIMED)
ABUSE = _OWN.where(HARMFUL).union_all(_PARTS.join(items).where(HARMFUL)).subquery()
"""The author and time of each harmful message to a `person`, with a pile-on's other parts."""
_MEASURES = select(
    func.count().label("messages"),
    func.count(ABUSE.c.author.distinct()).label("authors"),
    func.min(ABUSE.c.written).label("first"),
    func.max(ABUSE.c.written).label("last"),
)
_DROPPED = delete(targets).filter_by(name=_PERSON, space=_SPACE).returning(targets.c.messages)
_COUNTED = insert(targets)
_TARGETS = select(*items.c["id", "space", "target"])
_TARGETS = _TARGETS.where(items.c.id.in_(bindparam("numbers", expanding=True)))
_RAISE = case(
    (items.c.base >= DANGER, case((items.c.group_id.is_(None), ALONE), else_=0)),
    (HARMFUL, bindparam("boost", type_=Integer)),
    else_=0,
)
_RANKED = update(items).values(priority=items.c.base + _RAISE)
_ONE_RANKED = _RANKED.where(items.c.id == bindparam("number"))
_RESIZED = update(counts).filter_by(status=bindparam("which"))
_RESIZED = _RESIZED.values(size=counts.c.size + bindparam("change"))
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
        if not connection.execute(_RESIZED, {"which": status, "change": change}).rowcount:
            connection.execute(insert(counts), {"status": status, "size": change})


def recount(connection: Connection, changed: Iterable[Target]) -> dict[Target, int]:
    """Counts each target's harmful messages again, and ranks their items if that moves them."""
    found = {}
    for space, name in {target for target in changed if target[1]}:
        person = {"in_space": space, "person": name}
        before = connection.scalar(_DROPPED, person) or 0
        now = connection.execute(_MEASURES, person).one()
        if now.messages:
            connection.execute(_COUNTED, {"name": name, "space": space, **now._asdict()})
        if boost(now.messages) != boost(before):
            connection.execute(_RANKED.where(*_AIMED), person | {"boost": boost(now.messages)})
        found[space, name] = now.messages
    return found


def rank(connection: Connection, numbers: Sequence[int]) -> None:
    """For items that have changed. Their targets are counted again first."""
    parts = in_parts(list(set(numbers)))
    rows = [row for some in parts for row in connection.execute(_TARGETS, {"numbers": some})]
    sizes = recount(connection, ((row.space, row.target) for row in rows))
    ranks = [{"number": n, "boost": boost(sizes.get((space, name), 0))} for n, space, name in rows]
    if ranks:
        connection.execute(_ONE_RANKED, ranks)
