"""What one message cannot show: its thread, and who is abused again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select, tuple_

from upstander_moderation import limits
from upstander_moderation.queue import urgency
from upstander_moderation.queue.items import MissingError, Pattern, name_of, pattern, stamp
from upstander_moderation.queue.sums import HARMFUL, size_up_to
from upstander_moderation.store.tables import items, messages, targets

_MOST_AUTHORS = 5
_LINES = select(messages, items.c.status).outerjoin(items)


@dataclass(frozen=True)
class Line:
    """`item` is null for a message that was allowed."""

    item: int | None
    author: str | None
    text: str
    written: str
    action: str


@dataclass(frozen=True)
class Thread:
    before: list[Line]
    after: list[Line]


@dataclass(frozen=True)
class Author:
    author: str
    author_name: str | None
    messages: int


@dataclass(frozen=True)
class Targeted(Pattern):
    """`by` has the five authors who wrote most of it, and `open` counts what waits, to 1,000."""

    by: list[Author]
    open: int


def neighbours(
    connection: Connection, thread: str, written: float, number: int
) -> tuple[Sequence[Any], Sequence[Any]]:
    """The messages just before and just after one, both oldest first."""
    order = (messages.c.written, messages.c.id)
    near = _LINES.where(messages.c.thread == thread).limit(limits.THREAD_NEIGHBOURS)
    earlier = near.where(tuple_(*order) < (written, number)).order_by(*(c.desc() for c in order))
    later = near.where(tuple_(*order) > (written, number)).order_by(*order)
    return connection.execute(earlier).all()[::-1], connection.execute(later).all()


def thread_around(connection: Connection, number: int) -> Thread:
    row = connection.execute(select(items).where(items.c.id == number)).first()
    if row is None:
        raise MissingError
    if not row.thread:
        return Thread([], [])
    before, after = neighbours(connection, row.thread, row.written, number)
    return Thread(list(map(_line, before)), list(map(_line, after)))


def most_targeted(connection: Connection, limit: int, offset: int = 0) -> list[Targeted]:
    query = select(targets).where(targets.c.messages >= urgency.REPEATS[0])
    query = query.order_by(targets.c.messages.desc(), targets.c.last.desc())
    rows = connection.execute(query.limit(limit).offset(offset)).all()
    return [_targeted(connection, row) for row in rows]


def _targeted(connection: Connection, row: Any) -> Targeted:
    theirs = items.c.target == row.name
    authors = (
        select(items.c.author, func.count())
        .where(theirs, HARMFUL, items.c.author.is_not(None))
        .group_by(items.c.author)
        .order_by(func.count().desc(), items.c.author)
        .limit(_MOST_AUTHORS)
    )
    waiting = select(items.c.id).where(theirs, items.c.status == "open")
    return Targeted(
        **vars(pattern(connection, row)),
        by=[
            Author(who, name_of(connection, who), n) for who, n in connection.execute(authors).all()
        ],
        open=size_up_to(connection, waiting, limits.COUNTED_MATCHES),
    )


def _line(row: Any) -> Line:
    item = row.id if row.status else None
    return Line(
        item, row.author_name or row.author, row.text, stamp(row.written), row.verdict["action"]
    )
