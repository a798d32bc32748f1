"""Finding items. A filter walks an index, and stops after a thousand matches."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Select, column, func, literal_column, select, table

from upstander_common.task import canonical
from upstander_moderation import limits
from upstander_moderation.queue import sums
from upstander_moderation.queue.items import NEEDS_HELP, Item, Status, load
from upstander_moderation.queue.urgency import BANDS, Reason
from upstander_moderation.store.marks import folded
from upstander_moderation.store.search import terms_of
from upstander_moderation.store.tables import accounts, items, messages
from upstander_moderation.strings import Short

_MANY = 20_000
_SEARCH = table("search", column("rowid"))
_DECIDED = (items.c.status == "decided") & (items.c.label != NEEDS_HELP)
_OUTCOMES = {
    "missed": _DECIDED & (items.c.verdict == "allow") & sums.HARMFUL,
    "overruled": _DECIDED & (items.c.label != items.c.suggested),
}
_ORDERS: dict[str, tuple[Any, ...]] = {
    "urgent": (items.c.priority.desc(), items.c.id),
    "recent": (items.c.changed.desc(), items.c.id.desc()),
}


class Filter(BaseModel):
    status: Status | Literal["any"] = Field(
        "open", description="`sample` is the allowed messages to check."
    )
    q: Short = Field("", description="Whole words or emoji, all of which must be in the text.")
    reason: Reason | None = None
    label: Short = Field("", description="The label decided, or else the one suggested.")
    outcome: Literal["missed", "overruled"] | None = Field(
        None, description="Decided as harmful though it was allowed, or against the suggestion."
    )
    author: Short = ""
    target: Short = ""
    thread: Short = ""
    source: Short = Field("", description="A key, with those that share its people.")
    group: int | None = Field(None, ge=0, lt=2**53)
    grouped: bool = Field(
        False, description="Of the whole open queue, gives only the most urgent item of each group."
    )
    order: Literal["urgent", "recent"] = "urgent"

    @property
    def statuses(self) -> tuple[str, ...]:
        return get_args(Status) if self.status == "any" else (self.status,)

    @property
    def narrows(self) -> bool:
        people = self.author, self.target, self.thread, self.source, self.group
        return any((self.q, self.reason, self.label, self.outcome, *people))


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


def listing(
    connection: Connection, wanted: Filter, limit: int, offset: int = 0, seat: str | None = None
) -> Listing:
    found = matches(connection, wanted, limit, offset)
    return Listing(found.total, found.exact, load(connection, found.numbers, seat))


def matches(connection: Connection, wanted: Filter, limit: int, offset: int = 0) -> Matches:
    query, order = _filtered(connection, wanted), _ORDERS[wanted.order]
    if not wanted.narrows:
        query = (
            query.where(_leads_its_group()) if wanted.grouped and wanted.status == "open" else query
        )
        numbers = connection.scalars(query.order_by(*order).limit(limit).offset(offset))
        sizes = sums.sizes(connection)
        return Matches(list(numbers), sum(sizes.get(name, 0) for name in wanted.statuses), True)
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
    query = select(items.c.id).where(items.c.status.in_(wanted.statuses))
    if wanted.reason:
        lowest, beyond = BANDS[wanted.reason]
        query = query.where(items.c.priority >= lowest, items.c.priority < beyond)
    query = query.where(_OUTCOMES[wanted.outcome]) if wanted.outcome else query
    query = query.where(items.c.group_id == wanted.group) if wanted.group else query
    if wanted.source:
        space = connection.scalar(
            select(accounts.c.space).filter_by(name=wanted.source, kind="key")
        )
        query = query.where(items.c.space + "" == (wanted.source if space is None else space))
    names = [name for name in values if values[name]]
    if len(names) > 1:
        alone = {name: query.where(items.c[name] == values[name]) for name in names}
        names.sort(key=lambda name: sums.size_up_to(connection, alone[name], _MANY))
    for place, name in enumerate(names):
        # The added nothing leaves only the narrowest index to choose: SQLite keeps no statistics.
        query = query.where((items.c[name] + "" if place else items.c[name]) == values[name])
    return query


def _leads_its_group() -> Any:
    other = items.alias()
    first = select(other.c.id).where(other.c.group_id == items.c.group_id, other.c.status == "open")
    first = first.order_by(other.c.priority.desc(), other.c.id).limit(1)
    return items.c.group_id.is_(None) | (items.c.id == first.scalar_subquery())


def _newest_with(connection: Connection, query: Select[Any], words: str) -> Select[Any]:
    terms = terms_of(words) or ["-"]
    if connection.dialect.name == "postgresql":
        # The index is on this very expression, which a parameter would hide.
        space: Any = literal_column("' '")
        have = func.string_to_array(messages.c.terms, space)
        found = have.bool_op("@>")(func.string_to_array(" ".join(terms), space))
        return query.join(messages).where(found).order_by(messages.c.id.desc())
    # In quotes, a word is never an operator of the search.
    quoted = " ".join(f'"{term}"' for term in terms)
    # The added zero makes the search lead. Its matches are quicker to check against a short list
    # than against their rows.
    number = _SEARCH.c.rowid + 0
    if sums.size_up_to(connection, query, _MANY) < _MANY:
        query = select(_SEARCH.c.rowid).where(number.in_(query.correlate(None)))
    else:
        query = query.join(_SEARCH, items.c.id == number)
    return query.where(column("search").match(quoted)).order_by(_SEARCH.c.rowid.desc())
