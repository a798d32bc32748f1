"""Many messages at one person in a short time.

A raid is harmful messages, each an item, which are grouped to be decided together. A pile-on is
mild ones from many people. One item stands for it, and the allowed messages are its parts.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, exists, select, update

from upstander_moderation.queue.items import PARTS
from upstander_moderation.queue.threads import Message, link
from upstander_moderation.store.tables import context, items, messages

WINDOW_SECONDS = 2 * 3_600
RAID_MESSAGES = 10
PILE_ON_AUTHORS = 7
PILE_ON_MILD = 3
# The starter tells a snub from kindness, but not from small talk, so the crowd must be the sign.
MILD_HARM = 0.015

_LATEST = 200


def is_mild(message: Message) -> bool:
    verdict = message["verdict"]
    aimed = message["aimed_at"] and message["writer"]
    return bool(aimed and verdict["action"] == "allow" and verdict["harm"] >= MILD_HARM)


def join_pile_on(connection: Connection, message: Message) -> int | None:
    """Makes a mild message part of the pile-on that is waiting, if there is one."""
    waiting = _waiting_at(message).where(items.c.cause == "pile-on")
    head: int | None = connection.scalar(waiting.with_only_columns(items.c.id))
    if head:
        _add_parts(connection, head, [message])
    return head


def pile_on(connection: Connection, message: Message) -> tuple[list[int], list[Message]] | None:
    """The waiting items and the mild messages that make a pile-on with this one, if they do."""
    rows = _recent(connection, message)
    queued = [row for row in rows if row["status"] == "open" and row["harmful"]]
    mild = [r for r in rows if r["status"] in (None, "sample") and not r["taken"] and is_mild(r)]
    authors = {row["writer"] for row in (*queued, *mild)} - {""}
    if len(authors) < PILE_ON_AUTHORS or len(mild) < PILE_ON_MILD:
        return None
    return [row["id"] for row in queued], mild


def form_pile_on(connection: Connection, queued: Sequence[int], mild: Sequence[Message]) -> int:
    head = min(queued)
    connection.execute(update(items).where(items.c.id == head).values(cause="pile-on"))
    _add_parts(connection, head, [message for message in mild if message["id"] != head])
    _group(connection, queued)
    return head


def join_group(connection: Connection, message: Message) -> bool:
    waiting = _waiting_at(message).where(items.c.group_id.is_not(None))
    if group := connection.scalar(waiting):
        connection.execute(update(items).where(items.c.id == message["id"]).values(group_id=group))
    return group is not None


def form_raid(connection: Connection, message: Message) -> list[int]:
    """Returns the items that were grouped."""
    rows = _recent(connection, message)
    queued = [row["id"] for row in rows if row["status"] == "open" and row["harmful"]]
    if len(queued) < RAID_MESSAGES:
        return []
    _group(connection, queued)
    return queued


def _group(connection: Connection, numbers: Sequence[int]) -> None:
    loose = update(items).where(items.c.id.in_(numbers), items.c.group_id.is_(None))
    known = select(items.c.group_id).where(items.c.id.in_(numbers), items.c.group_id.is_not(None))
    connection.execute(loose.values(group_id=connection.scalar(known.limit(1)) or min(numbers)))


def _add_parts(connection: Connection, head: int, parts: Sequence[Message]) -> None:
    for part in parts:
        about = {"space": part["space"], "target": part["aimed_at"], "author": part["writer"]}
        link(connection, head, [part["id"]], "pile-on", written=part["written"], **about)


def _window(column: Any, message: Message) -> Any:
    return column.between(message["written"] - WINDOW_SECONDS, message["written"] + WINDOW_SECONDS)


def _waiting_at(message: Message) -> Any:
    theirs = select(items.c.group_id).filter_by(target=message["aimed_at"], status="open")
    # The added nothing keeps SQLite on the index that has the status.
    same = items.c.space + "" == message["space"]
    return theirs.where(same, _window(items.c.written, message)).limit(1)


def _recent(connection: Connection, message: Message) -> Sequence[Message]:
    taken = exists().where(context.c.message == messages.c.id, context.c.role.in_(PARTS))
    query = (
        select(*messages.c["id", "writer", "aimed_at", "space", "written", "verdict"])
        .add_columns(*items.c["status", "harmful"], taken.label("taken"))
        .outerjoin(items)
        .where(messages.c.aimed_at == message["aimed_at"], messages.c.space == message["space"])
        .where(_window(messages.c.written, message))
    )
    latest = query.order_by(messages.c.written.desc()).limit(_LATEST)
    return connection.execute(latest).mappings().all()
