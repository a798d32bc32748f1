"""Finding items. A filter walks an index, and stops after a thousand matches."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Select, column, func, select, table

from upstander_common.task import canonical
from upstander_moderation import limits
from upstander_moderation.queue import sums
from upstander_moderation.queue.items import Item, Status, load
from upstander_moderation.queue.urgency import DANGER, REPEATED, Reason
from upstander_moderation.store.corrections import folded
from upstander_moderation.store.tables import items, messages
from upstander_moderation.strings import Short

_MANY = 20_000
_WORD = re.compile(r"[^\W_]+")
_SEARCH = table("search", column("rowid"), column("text"))
_REASONS = {
    "danger": items.c.priority >= DANGER,
    "repeated": (items.c.priority >= REPEATED) & (items.c.priority < DANGER),
    "single": items.c.priority < REPEATED,
}
_ORDERS: dict[str, tuple[Any, ...]] = {
    "urgent": (items.c.priority.desc(), items.c.id),
    "recent": (items.c.changed.desc(),),
}


class Filter(BaseModel):
    status: Status = Field("open", description="`sample` is the allowed messages to check.")
    q: Short = Field("", description="Whole words, all of which must be in the text.")
    reason: Reason | None = None
    label: Short = Field("", description="The label decided, or else the one suggested.")
    author: Short = ""
    target: Short = ""
    thread: Short = ""
    order: Literal["urgent", "recent"] = "urgent"

    @property
    def narrows(self) -> bool:
        return any((self.q, self.reason, self.label, self.author, self.target, self.thread))


@dataclass(frozen=True)
class Matches:
    numbers: list[int]
    total: int
    exact: bool


@dataclass(frozen=True)
class Listing:
    """A filter stops counting after 1,000, and then `exact` is false."""

    total: int
    exact: bool
    items: list[Item]


def listing(connection: Connection, wanted: Filter, limit: int, offset: int = 0) -> Listing:
    found = matches(connection, wanted, limit, offset)
    return Listing(found.total, found.exact, load(connection, found.numbers))


def matches(connection: Connection, wanted: Filter, limit: int, offset: int = 0) -> Matches:
    query, order = _filtered(connection, wanted), _ORDERS[wanted.order]
    if not wanted.narrows:
        numbers = connection.scalars(query.order_by(*order).limit(limit).offset(offset))
        return Matches(list(numbers), sums.sizes(connection).get(wanted.status, 0), True)
    most = max(limits.COUNTED_MATCHES, offset + limit)
    if wanted.q.strip():
        # Ranking every use of a common word would take seconds, so the newest are ranked.
        newest = _newest_with(connection, query, wanted.q).limit(most + 1)
        query = select(items.c.id).where(items.c.id.in_(newest))
    found = list(connection.scalars(query.order_by(*order).limit(most + 1)))
    return Matches(found[offset : offset + limit], min(len(found), most), len(found) <= most)


def _filtered(connection: Connection, wanted: Filter) -> Select[Any]:
    values = {
        "target": folded(wanted.target),
        "author": folded(wanted.author),
        "thread": wanted.thread,
        "label": canonical(wanted.label),
    }
    query = select(items.c.id).where(items.c.status == wanted.status)
    query = query.where(_REASONS[wanted.reason]) if wanted.reason else query
    names = [name for name in values if values[name]]
    if len(names) > 1:
        alone = {name: query.where(items.c[name] == values[name]) for name in names}
        names.sort(key=lambda name: sums.size_up_to(connection, alone[name], _MANY))
    for place, name in enumerate(names):
        # The added nothing leaves only the narrowest index to choose: SQLite keeps no statistics.
        query = query.where((items.c[name] + "" if place else items.c[name]) == values[name])
    return query


def _newest_with(connection: Connection, query: Select[Any], words: str) -> Select[Any]:
    if connection.dialect.name == "postgresql":
        found = column("search").op("@@")(func.plainto_tsquery("simple", words.replace("\0", " ")))
        return query.join(messages).where(found).order_by(messages.c.id.desc())
    # In quotes, a word is never an operator of the search.
    quoted = " ".join(f'"{word}"' for word in _WORD.findall(words)) or '""'
    # The added zero makes the search lead. Its matches are quicker to check against a short list
    # than against their rows.
    number = _SEARCH.c.rowid + 0
    if sums.size_up_to(connection, query, _MANY) < _MANY:
        query = select(_SEARCH.c.rowid).where(number.in_(query.correlate(None)))
    else:
        query = query.join(_SEARCH, items.c.id == number)
    return query.where(column("search").match(quoted)).order_by(_SEARCH.c.rowid.desc())
