"""Erasing what one person wrote, from the queue and the corrections."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    delete,
    exists,
    false,
    func,
    select,
    true,
    update,
)

from upstander_common.errors import UpstanderError
from upstander_moderation.queue import cases, sums
from upstander_moderation.queue.retention import discard
from upstander_moderation.store import audit, corrections, tables
from upstander_moderation.store.database import Database
from upstander_moderation.store.marks import Keys, folded, listed, writer_of
from upstander_moderation.store.tables import accounts, actions, context, items, messages

Wanted = Callable[[str, Sequence[str]], bool]
"""Takes a text, and the marks that stand for its author. Any of those may be empty."""

_ROWS_AT_ONCE = 500
_C = tables.corrections.c
_TEXTS = select(*messages.c["id", "text", "original", "edits", "judged", "writer", "aliases"])


class AmbiguousError(UpstanderError):
    pass


@dataclass(frozen=True)
class Erased:
    """`messages` counts those in the queue, and the allowed ones that showed their threads.
    `cases` lists the cases that still hold some. `unchecked` counts the corrections whose author is
    sealed by another folder's `feedback.key`. Those two are given only if there are any.
    """

    messages: int
    corrections: int
    cases: list[int] = field(default_factory=list)
    unchecked: int = 0


@dataclass(frozen=True)
class Person:
    """`spaces` is None for every space. The two conditions pick their messages and corrections."""

    account: str
    known: bool
    """Whether the queue has a message from that account."""
    spaces: set[str] | None
    writing: ColumnElement[bool]
    corrected: ColumnElement[bool]


def find(
    database: Database, author: str, source: str | None, pseudonym: Callable[[str], str]
) -> Person:
    """By an id, or else by any name that came with one. Anyone can take another's id as a name.

    What came with no key counts for any source.
    """
    spaces = _spaces_of(database, source)
    if not (name := folded(author)):
        return Person("", False, spaces, false(), false())
    here = messages.c.space.in_(spaces) if spaces else true()
    goes_by = messages.c.aliases.contains(listed(name), autoescape=True)
    writers = select(messages.c.writer).where(here, messages.c.writer != "").distinct()
    with database.read() as connection:
        found = connection.scalars(writers.filter_by(writer=name)).all()
        found = found or connection.scalars(writers.where(goes_by)).all()
        if len(found) > 1:
            raise AmbiguousError(
                f"several authors have had that name: {', '.join(sorted(found)[:20])}. Give an id."
            )
        account = found[0] if found else name
        writing = here & ((messages.c.writer == account) | (goes_by & (messages.c.writer == "")))
        corrected: ColumnElement[bool] = _C.writer.in_(
            database.keys().spellings(writer_of(account))
        )
        corrected |= (_C.author == pseudonym(account)) & (_C.author != "")
        corrected &= _C.space.in_(spaces) if spaces else true()
        seen = select(messages.c.space).where(writing).union(select(_C.space).where(corrected))
        if len(keys := set(connection.scalars(seen)) - {""}) > 1:
            raise AmbiguousError(
                f"the keys {', '.join(sorted(keys))} each have an author of that name, who may be "
                "different people. Name one of them as the source."
            )
    return Person(account, bool(found), spaces, writing, corrected)


def names_of(database: Database, person: Person) -> set[str]:
    with database.read() as connection:
        found = connection.scalars(select(messages.c.aliases).where(person.writing).distinct())
        return {name for aliases in found for name in _names(aliases)}


def erase(
    database: Database,
    person: Person,
    also: Wanted | None,
    dry_run: bool = False,
    in_cases: bool = False,
    by: str = audit.COMMAND_LINE,
) -> Erased:
    """Guarantee: afterwards a SQLite file holds no byte of what they wrote, or `also` picks, but
    for what a case holds. That goes too with `in_cases`, and otherwise when the case is closed.
    """
    keys = database.keys()
    copies, corrected = _picked(database, person, also, keys) if also else ([], [])
    with database.write(create=False) as connection:
        theirs = {*copies, *connection.scalars(select(messages.c.id).where(person.writing))}
        theirs |= _runs_of(connection, theirs)
        held = [row for row in connection.execute(cases.held()) if row.message in theirs]
        kept = set() if in_cases else {row.message for row in held}
        count = corrections.remove(connection, person.corrected)
        for some in sums.in_parts(corrected):
            count += corrections.remove(connection, _C.id.in_(some))
        for some in sums.in_parts(sorted(theirs)):
            decisions = select(actions.c.id).where(actions.c.item.in_(some))
            count += corrections.remove(connection, _C.action.in_(decisions))
        for some in sums.in_parts(sorted(kept)):
            connection.execute(update(messages).where(messages.c.id.in_(some)).values(erased=True))
        discard(connection, sorted(theirs - kept))
        if in_cases:
            _forget_in_cases(connection, person, also)
        holding = [] if in_cases else sorted({row.case_id for row in held})
        erased = Erased(len(theirs - kept), count, holding, _unchecked(connection, keys))
        audit.record(connection, by, "erased", _detail(erased, {row.case_id for row in held}))
        if dry_run:
            connection.rollback()
    if not dry_run:
        database.scrub()
    return erased


def _spaces_of(database: Database, source: str | None) -> set[str] | None:
    """A key that has been removed is still named by what it sent."""
    if not source:
        return None
    source = " ".join(source.casefold().split())
    with database.read() as connection:
        for query in (
            select(accounts.c.space).filter_by(name=source, kind="key"),
            select(messages.c.space).filter_by(source=source),
            select(_C.space).filter_by(space=source),
        ):
            if (space := connection.scalar(query.limit(1))) is not None:
                return {"", space}
    raise UpstanderError(f"there is no key {source}.")


def _versions(row: Any) -> list[str]:
    others = [*(row.edits or []), *filter(None, [row.judged])]
    return [row.original or row.text, *(version["text"] for version in others)]


def _names(aliases: str | None) -> list[str]:
    return aliases.strip("\n").split("\n") if aliases else []


def _marks(row: Any) -> list[str]:
    """Names count only where there is no id, since anyone can take another's."""
    return [writer_of(name) for name in ([row.writer] if row.writer else _names(row.aliases))]


def _runs_of(connection: Connection, numbers: set[int]) -> set[int]:
    """A run's item repeats the text of its parts."""
    runs = connection.execute(select(*context.c["item", "message"]).filter_by(role="run"))
    return {item for item, message in runs if message in numbers}


def _forget_in_cases(connection: Connection, person: Person, also: Wanted | None) -> None:
    table = tables.cases
    here = [table.c.space.in_(person.spaces)] if person.spaces else []
    subjects = connection.scalars(select(table.c.subject).where(table.c.subject.is_not(None)))
    names = {person.account} | {name for name in subjects if also and also("", [writer_of(name)])}
    theirs = update(table).where(table.c.subject.in_(names), *here)
    connection.execute(theirs.values(subject=None))
    connection.execute(delete(table).where(~exists().where(items.c.case_id == table.c.id)))
    orphaned = ~exists().where(items.c.id == tables.notes.c.item)
    connection.execute(delete(tables.notes).where(orphaned))


def _unchecked(connection: Connection, keys: Keys) -> int:
    foreign = [~_C.writer.startswith(name) for name in keys.names]
    queued = exists().where(actions.c.id == _C.action)
    query = select(func.count()).where(_C.writer != "", *foreign, ~queued)
    return connection.execute(query).scalar_one()


def _detail(erased: Erased, held: set[int]) -> str:
    counts = f"messages: {erased.messages:,}, corrections: {erased.corrections:,}"
    where = f", {'kept in' if erased.cases else 'also from'} cases: " if held else ""
    return counts + where + ", ".join(map(str, sorted(held)))


def _picked(
    database: Database, person: Person, wanted: Wanted, keys: Keys
) -> tuple[list[int], list[int]]:
    """The messages, and the corrections."""
    sent = _pages(database, _TEXTS, messages, person)
    corrected = _pages(database, select(tables.corrections), tables.corrections, person)
    return [row.id for row in sent if any(wanted(t, _marks(row)) for t in _versions(row))], [
        row.id for row in corrected if wanted(row.text, [keys.open(row.writer), row.author])
    ]


def _pages(database: Database, query: Select[Any], table: Any, person: Person) -> Iterator[Any]:
    """A page at a time, so that this long search locks no writer out."""
    query, last = query.order_by(table.c.id).limit(_ROWS_AT_ONCE), 0
    query = query.where(table.c.space.in_(person.spaces)) if person.spaces else query
    while True:
        with database.read() as connection:
            rows = connection.execute(query.where(table.c.id > last)).all()
        if not rows:
            return
        yield from rows
        last = rows[-1].id
