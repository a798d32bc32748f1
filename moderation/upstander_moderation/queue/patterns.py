"""Who is abused again and again, and by whom."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from upstander_moderation import limits
from upstander_moderation.queue import sums, urgency
from upstander_moderation.queue.items import Pattern, name_of, pattern
from upstander_moderation.store.tables import items, targets

_MOST_AUTHORS = 5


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


def most_targeted(connection: Connection, limit: int, offset: int = 0) -> list[Targeted]:
    query = select(targets).where(targets.c.messages >= urgency.REPEATS[0])
    query = query.order_by(targets.c.messages.desc(), targets.c.last.desc())
    rows = connection.execute(query.limit(limit).offset(offset)).all()
    return [_targeted(connection, row) for row in rows]


def _targeted(connection: Connection, row: Any) -> Targeted:
    author = sums.ABUSE.c.author
    authors = select(author, func.count()).where(author.is_not(None)).group_by(author)
    authors = authors.order_by(func.count().desc(), author).limit(_MOST_AUTHORS)
    most = connection.execute(authors, {"in_space": row.space, "person": row.name})
    waiting = select(items.c.id).filter_by(target=row.name, status="open")
    waiting = waiting.where(items.c.space + "" == row.space)
    return Targeted(
        **vars(pattern(connection, row)),
        by=[Author(who, name_of(connection, row.space, who), n) for who, n in most.all()],
        open=sums.size_up_to(connection, waiting, limits.COUNTED_MATCHES),
    )
