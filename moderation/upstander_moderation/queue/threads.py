"""What a thread shows: the context of an item, an author's run, and replies to someone at risk."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, exists, insert, select, true, tuple_

from upstander_moderation import limits
from upstander_moderation.queue.items import PARTS, Line, MissingError, line
from upstander_moderation.store.tables import context, items, messages

Message = Mapping[Any, Any]
"""A row of `messages`."""

RUN_MESSAGES = 6
RUN_CHARACTERS = 80
RUN_SECONDS = 120
REPLIES = 10
REPLY_SECONDS = 3_600

_LINES = select(messages, *items.c["status", "case_id", "at_risk", "cause"]).outerjoin(items)
_ORDER = (messages.c.written, messages.c.id)


@dataclass(frozen=True)
class Thread:
    before: list[Line]
    after: list[Line]


def neighbours(connection: Connection, message: Message) -> tuple[Sequence[Any], Sequence[Any]]:
    """The messages just before and just after one, both oldest first."""
    if not message["thread"]:
        return [], []
    later = _in_thread(message).where(tuple_(*_ORDER) > (message["written"], message["id"]))
    return (
        connection.execute(_before(message).limit(limits.THREAD_NEIGHBOURS)).all()[::-1],
        connection.execute(later.order_by(*_ORDER).limit(limits.THREAD_NEIGHBOURS)).all(),
    )


def thread_around(connection: Connection, number: int) -> Thread:
    row = connection.execute(select(messages).join(items).where(items.c.id == number)).first()
    if row is None:
        raise MissingError
    before, after = neighbours(connection, row._mapping)
    return Thread(list(map(line, before)), list(map(line, after)))


def keep_context(connection: Connection, message: Message, queued: bool) -> None:
    """Ties allowed messages to the waiting items beside them, which is what keeps them."""
    before, after = neighbours(connection, message)
    for other in (*before, *after):
        if queued and other.status in (None, "sample"):
            link(connection, message["id"], [other.id], "near")
        elif not queued and (other.status == "open" or other.case_id):
            link(connection, other.id, [message["id"]], "near")


def link(connection: Connection, item: int, numbers: Iterable[int], role: str, **more: Any) -> None:
    """Any other role takes the place of `near`."""
    for number in numbers:
        pair = {"item": item, "message": number}
        if role != "near":
            connection.execute(delete(context).filter_by(**pair))
        elif connection.execute(select(context).filter_by(**pair)).first():
            continue
        connection.execute(insert(context), pair | {"role": role} | more)


def parts_with(connection: Connection, numbers: Sequence[int]) -> dict[int, int]:
    """Each of these that is a part, and each part of these, with the item that stands for it."""
    either = context.c.message.in_(numbers) | context.c.item.in_(numbers)
    query = select(*context.c["message", "item"]).where(either, context.c.role.in_(PARTS))
    return dict(connection.execute(query).all())


def run_up_to(connection: Connection, message: Message) -> list[Message]:
    """One author's short messages in quick succession, back to the last that was judged apart."""
    head = items.alias()
    finished = (head.c.cause != "run") | (head.c.status != "open")
    taken = exists().where(context.c.message == messages.c.id, context.c.role.in_(PARTS))
    taken = taken.where(head.c.id == context.c.item, finished)
    recent = messages.c.written >= message["written"] - RUN_MESSAGES * RUN_SECONDS
    query = _before(message).add_columns(taken.label("taken"))
    # The added nothing keeps SQLite on the thread's index.
    theirs = query.where(recent, messages.c.writer + "" == message["writer"])
    run = [message]
    for row in connection.execute(theirs.limit(RUN_MESSAGES - 1)).all():
        quick = run[0]["written"] - row.written <= RUN_SECONDS
        free = row.status in (None, "sample") or (row.status, row.cause) == ("open", "run")
        if row.taken or not (free and quick and is_short(row.text)):
            break
        run.insert(0, row._mapping)
    return run


def is_short(text: str) -> bool:
    return 0 < len(text.strip()) <= RUN_CHARACTERS


def answered(connection: Connection, message: Message) -> int | None:
    """The item of someone at risk whom this message follows in their thread, or is aimed at."""
    found: list[Any] = []
    if message["thread"]:
        found += connection.execute(_before(message).limit(REPLIES))
    if message["aimed_at"]:
        theirs = items.c.author == message["aimed_at"], items.c.space == message["space"]
        found += connection.execute(_LINES.where(*theirs, items.c.at_risk == true()))
    for row in found:
        soon = 0 <= message["written"] - row.written <= REPLY_SECONDS
        own = row.id == message["id"] or (row.writer and row.writer == message["writer"])
        if row.at_risk and (row.status == "open" or row.case_id) and soon and not own:
            return int(row.id)
    return None


def _in_thread(message: Message) -> Any:
    return _LINES.where(
        messages.c.thread == message["thread"], messages.c.space == message["space"]
    )


def _before(message: Message) -> Any:
    earlier = tuple_(*_ORDER) < (message["written"], message["id"])
    return _in_thread(message).where(earlier).order_by(*(column.desc() for column in _ORDER))
