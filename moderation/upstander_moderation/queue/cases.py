"""Cases: what a safeguarding lead keeps about one person. Nothing in a case expires."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, delete, exists, func, insert, select, true, update

from upstander_moderation.queue import alerts, sums, threads
from upstander_moderation.queue.items import Item, MissingError, load, name_of, stamp
from upstander_moderation.store.tables import cases, context, items, messages, notes


@dataclass(frozen=True)
class Note:
    item: int
    moderator: str
    time: str
    text: str


@dataclass(frozen=True)
class CaseSummary:
    """`subject` is the person at risk or the target, where one is named."""

    id: int
    subject: str | None
    source: str | None
    opened: str
    messages: int
    notes: list[Note]


@dataclass(frozen=True)
class Case(CaseSummary):
    """Its items, oldest first."""

    items: list[Item]


def held() -> Select[Any]:
    """Each case's number, with the id of each message that it holds."""
    own = select(items.c.case_id, items.c.id.label("message")).where(items.c.case_id.is_not(None))
    shown = select(items.c.case_id, context.c.message).join_from(items, context)
    return select(own.union(shown.where(items.c.case_id.is_not(None))).subquery())


def escalate(
    connection: Connection,
    item: Any,
    moderator: str,
    note: str,
    batch: str,
    of_author: bool = False,
) -> None:
    """Puts an item in its person's case, with the rest of what is kept about them."""
    subject = item.author if of_author or item.at_risk else item.target
    number, now = item.case_id or _case_of(connection, item.space, subject), time.time()
    if number is None:
        opened = {"space": item.space, "subject": subject, "opened": now}
        number = connection.scalar(insert(cases).returning(cases.c.id), opened)
        alerts.of_case(connection)
    free = update(items).where(items.c.case_id.is_(None)).values(case_id=number)
    connection.execute(free.where(items.c.id == item.id))
    if subject:
        theirs = free.where(items.c.space == item.space)
        connection.execute(theirs.where(items.c.target == subject, sums.HARMFUL))
        connection.execute(theirs.where(items.c.author == subject, items.c.at_risk == true()))
    replies = select(context.c.message).filter_by(item=item.id, role="reply")
    connection.execute(free.where(items.c.id.in_(replies)))
    message = connection.execute(select(messages).filter_by(id=item.id)).mappings().one()
    threads.keep_context(connection, message, queued=True)
    entry = {"item": item.id, "batch": batch, "moderator": moderator, "time": now, "text": note}
    connection.execute(insert(notes), entry | {"case_id": number})


def gather(connection: Connection, item: Mapping[str, Any]) -> None:
    """A new item joins the case of the person whom it abuses, or shows to be at risk."""
    subject = item["author"] if item["at_risk"] else item["harmful"] and item["target"]
    if number := _case_of(connection, item["space"], subject):
        free = update(items).where(items.c.id == item["id"], items.c.case_id.is_(None))
        connection.execute(free.values(case_id=number))


def withdraw(connection: Connection, batch: str | None) -> None:
    """An escalation that is undone takes its note along, and its case if that has no other."""
    taken = delete(notes).where(notes.c.batch == (batch or "")).returning(notes.c.case_id)
    for number in set(connection.scalars(taken)):
        if not connection.scalar(select(exists().where(notes.c.case_id == number))):
            release(connection, number)


def release(connection: Connection, number: int) -> None:
    """Deletes a case and its notes. What nobody has decided goes back to the queue."""
    if not connection.execute(delete(cases).where(cases.c.id == number)).rowcount:
        raise MissingError("case")
    # The added nothing keeps SQLite on the cases' index.
    undecided = items.c.case_id == number, items.c.status + "" == "escalated"
    waiting = messages.c.id.in_(select(items.c.id).where(*undecided))
    connection.execute(update(messages).where(waiting).values(since=time.time()))
    count = connection.execute(update(items).where(*undecided).values(status="open")).rowcount
    sums.resize(connection, {"escalated": -count, "open": count})
    connection.execute(update(items).filter_by(case_id=number).values(case_id=None))


def summaries(connection: Connection) -> Sequence[CaseSummary]:
    rows = connection.execute(select(cases).order_by(cases.c.id.desc())).all()
    return [_summary(connection, row) for row in rows]


def load_case(connection: Connection, number: int) -> Case:
    if not (row := connection.execute(select(cases).where(cases.c.id == number)).first()):
        raise MissingError("case")
    query = select(items.c.id).filter_by(case_id=number).order_by(items.c.written, items.c.id)
    parts = sums.in_parts(connection.scalars(query).all())
    found = [item for some in parts for item in load(connection, some)]
    return Case(**vars(_summary(connection, row)), items=found)


def _case_of(connection: Connection, space: str, subject: str | None) -> int | None:
    query = select(cases.c.id).filter_by(space=space, subject=subject)
    return connection.scalar(query) if subject else None


def _summary(connection: Connection, row: Any) -> CaseSummary:
    written = connection.execute(select(notes).filter_by(case_id=row.id).order_by(notes.c.id))
    entries = [Note(note.item, note.moderator, stamp(note.time), note.text) for note in written]
    size = connection.execute(select(func.count()).where(items.c.case_id == row.id)).scalar_one()
    subject = row.subject and (name_of(connection, row.space, row.subject) or row.subject)
    return CaseSummary(row.id, subject, row.space or None, stamp(row.opened), size, entries)
