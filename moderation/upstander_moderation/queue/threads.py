"""What a thread shows: the context of an item, an author's run, and replies to someone at risk."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Double,
    Select,
    bindparam,
    delete,
    exists,
    insert,
    select,
    true,
    tuple_,
)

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
# These run for every message, so they are built once. A message's row has their parameters.
_HERE = messages.c.space == bindparam("space")
_THREAD = _LINES.where(messages.c.thread == bindparam("thread"), _HERE)
_PLACE = tuple_(bindparam("written", type_=Double), bindparam("id", type_=BigInteger))
_EARLIER = _THREAD.where(tuple_(*_ORDER) < _PLACE).order_by(*(column.desc() for column in _ORDER))
_BEFORE, _ANSWERABLE = _EARLIER.limit(limits.THREAD_NEIGHBOURS), _EARLIER.limit(REPLIES)
_AFTER = _THREAD.where(tuple_(*_ORDER) > _PLACE).order_by(*_ORDER).limit(limits.THREAD_NEIGHBOURS)
_AT_RISK = _LINES.where(items.c.author == bindparam("aimed_at"), _HERE, items.c.at_risk == true())
_HEAD = items.alias()
_JUDGED_APART = exists().where(
    context.c.message == messages.c.id,
    context.c.role.in_(PARTS),
    _HEAD.c.id == context.c.item,
    (_HEAD.c.cause != "run") | (_HEAD.c.status != "open"),
)
_RUN = (
    _EARLIER.add_columns(_JUDGED_APART.label("taken"))
    .where(messages.c.written >= bindparam("written", type_=Double) - RUN_MESSAGES * RUN_SECONDS)
    # The added nothing keeps SQLite on the thread's index.
    .where(messages.c.writer + "" == bindparam("writer"))
    .limit(RUN_MESSAGES - 1)
)


@dataclass(frozen=True)
class Thread:
    before: list[Line]
    after: list[Line]


def neighbours(connection: Connection, message: Message) -> tuple[Sequence[Any], Sequence[Any]]:
    """The messages just before and just after one, both oldest first."""
    if not message["thread"]:
        return [], []
    return _found(connection, _BEFORE, message)[::-1], _found(connection, _AFTER, message)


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
    run = [message]
    for row in _found(connection, _RUN, message):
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
        found += _found(connection, _ANSWERABLE, message)
    if message["aimed_at"]:
        found += _found(connection, _AT_RISK, message)
    for row in found:
        soon = 0 <= message["written"] - row.written <= REPLY_SECONDS
        own = row.id == message["id"] or (row.writer and row.writer == message["writer"])
        if row.at_risk and (row.status == "open" or row.case_id) and soon and not own:
            return int(row.id)
    return None


def _found(connection: Connection, query: Select[Any], message: Message) -> Sequence[Any]:
    names = ("id", "space", "thread", "written", "writer", "aimed_at")
    return connection.execute(query, {name: message[name] for name in names}).all()
