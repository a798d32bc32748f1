"""An item as the API gives it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, and_, case, func, select

from upstander_common.errors import UpstanderError
from upstander_detector.detector import Verdict
from upstander_detector.text.readable import readable
from upstander_moderation.queue import urgency
from upstander_moderation.queue.selection import Cause
from upstander_moderation.queue.sent import FIELDS
from upstander_moderation.store.tables import (
    actions,
    context,
    holds,
    items,
    messages,
    seats,
    targets,
)

Status = Literal["open", "decided", "dismissed", "escalated", "sample"]
Kind = Literal["decided", "dismissed", "escalated", "undone", "edited", "reported", "deleted"]

WAITING = ("open", "escalated", "sample")
PARTS = ("run", "pile-on")
NEEDS_HELP = "needs_help"

_MOST_LINES = 50


class MissingError(UpstanderError):
    def __init__(self, what: str = "item") -> None:
        super().__init__(f"there is no {what} with that id. It may have expired, or been erased.")


@dataclass(frozen=True)
class Action:
    """For `edited`, `reported` and `deleted`, the `moderator` is the platform's key."""

    kind: Kind
    label: str | None
    moderator: str
    time: str


@dataclass(frozen=True)
class Pattern:
    """The kept messages aimed at one person, less those that a moderator cleared or dismissed."""

    target: str
    target_name: str | None
    source: str | None
    messages: int
    authors: int
    first: str
    last: str


@dataclass(frozen=True)
class Line:
    """`item` is null for a message that was allowed."""

    item: int | None
    author: str | None
    text: str
    written: str
    action: str


@dataclass(frozen=True)
class Edit:
    """What a message said `until` it was edited."""

    text: str
    until: str
    action: str


@dataclass(frozen=True)
class Judged:
    """What a label is for, if that is not `message`: a whole run, or the text before an edit."""

    text: str
    message: str
    verdict: Verdict


@dataclass(frozen=True)
class Group:
    """The open items of a raid or a pile-on. `last` is the newest one's id."""

    id: int
    size: int
    authors: int
    dangers: int
    last: int


@dataclass(frozen=True)
class Item:
    """`message` is `text` without its markup. `time` is as it was sent, and `written` is that, or
    else `received`, in UTC. `source` is the key that sent it. `reason` gives its place in the
    queue, and `cause` what put it there. `parts` are the rest of a run or a pile-on, and `replies`
    what was said to someone at risk, up to 50 of each. `trainable` is whether its label may enter a
    run.
    """

    id: int
    status: Status
    text: str
    message: str
    source: str | None
    external_id: str | None
    author: str | None
    author_name: str | None
    target: str | None
    thread: str | None
    url: str | None
    time: str | None
    written: str
    received: str
    verdict: Verdict
    judged: Judged | None
    suggested: str
    reason: urgency.Reason
    cause: Cause
    dangers: list[str]
    reported: bool
    deleted: bool
    trainable: bool
    edits: list[Edit]
    parts: list[Line]
    replies: list[Line]
    reply_to: int | None
    pattern: Pattern | None
    group: Group | None
    case: int | None
    held_by: str | None
    label: str | None
    history: list[Action]


def stamp(seconds: float | None = None) -> str:
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.isoformat(timespec="seconds")


def name_of(connection: Connection, space: str, account: str) -> str | None:
    """Chats mention people by a number, and only their own messages say what they are called."""
    query = select(messages.c.author_name).filter_by(writer=account, space=space)
    name: str | None = connection.scalar(query.limit(1))
    return name


def pattern(connection: Connection, row: Any) -> Pattern:
    name, first, last = name_of(connection, row.space, row.name), stamp(row.first), stamp(row.last)
    return Pattern(row.name, name, row.space or None, row.messages, row.authors, first, last)


def line(row: Any) -> Line:
    author, action = row.author_name or row.author, row.verdict["action"]
    return Line(row.id if row.status else None, author, row.text, stamp(row.written), action)


def load(connection: Connection, numbers: Sequence[int], seat: str | None = None) -> list[Item]:
    """In the order given, without any that have gone. A hold by `seat` itself is not shown."""
    theirs = and_(targets.c.name == items.c.target, targets.c.space == items.c.space)
    query = (
        select(messages, *targets.c["name", "messages", "authors", "first", "last"])
        .add_columns(*items.c["status", "suggested", "label", "priority", "cause", "reported"])
        .add_columns(*items.c["trainable", "group_id", "case_id"])
        .join_from(items, messages)
        .outerjoin(targets, theirs)
        .where(items.c.id.in_(numbers))
    )
    rows = connection.execute(query).all()
    repeated = {(r.space, r.name): r for r in rows if (r.messages or 0) >= urgency.REPEATS[0]}
    patterns = {target: pattern(connection, row) for target, row in repeated.items()}
    groups = _groups(connection, {row.group_id for row in rows if row.status == "open"} - {None})
    history, (parts, replies) = _history(connection, numbers), _lines(connection, numbers)
    answers = select(*context.c["message", "item"]).where(context.c.message.in_(numbers))
    reply_to: dict[int, int] = dict(connection.execute(answers.filter_by(role="reply")).all())
    held = select(holds.c.item, seats.c.moderator).join(seats).where(holds.c.item.in_(numbers))
    held = held.where(seats.c.until > time.time(), seats.c.seat != (seat or ""))
    holders = dict(connection.execute(held).all())
    found = {
        row.id: _item(
            row,
            parts=parts[row.id],
            replies=replies[row.id],
            reply_to=reply_to.get(row.id),
            pattern=patterns.get((row.space, row.name)),
            group=groups.get(row.group_id) if row.status == "open" else None,
            held_by=holders.get(row.id),
            history=history[row.id],
        )
        for row in rows
    }
    return [found[number] for number in numbers if number in found]


def load_one(connection: Connection, number: int) -> Item:
    if not (found := load(connection, [number])):
        raise MissingError
    return found[0]


def _history(connection: Connection, numbers: Sequence[int]) -> dict[int, list[Action]]:
    history = defaultdict(list)
    done = select(actions).where(actions.c.item.in_(numbers)).order_by(actions.c.id)
    for row in connection.execute(done):
        history[row.item].append(Action(row.kind, row.label, row.moderator, stamp(row.time)))
    return history


def _lines(connection: Connection, numbers: Sequence[int]) -> list[dict[int, list[Line]]]:
    parts: dict[int, list[Line]] = defaultdict(list)
    replies: dict[int, list[Line]] = defaultdict(list)
    query = (
        select(messages, items.c.status, *context.c["item", "role"])
        .join_from(context, messages, context.c.message == messages.c.id)
        .outerjoin(items, items.c.id == messages.c.id)
        .where(context.c.item.in_(numbers), context.c.role != "near")
    )
    for row in connection.execute(query.order_by(messages.c.written, messages.c.id)):
        if len(lines := (parts if row.role in PARTS else replies)[row.item]) < _MOST_LINES:
            lines.append(line(row))
    return [parts, replies]


def _groups(connection: Connection, numbers: set[int]) -> dict[int, Group]:
    dangers = func.sum(case((items.c.base >= urgency.DANGER, 1), else_=0))
    measures = func.count(), func.count(items.c.author.distinct()), dangers, func.max(items.c.id)
    # The added nothing keeps SQLite on the groups' index.
    waiting = items.c.group_id.in_(numbers), items.c.status + "" == "open"
    query = select(items.c.group_id, *measures).where(*waiting).group_by(items.c.group_id)
    found = [Group(*row) for row in connection.execute(query)] if numbers else []
    return {group.id: group for group in found if group.size > 1}


def _item(row: Any, **more: Any) -> Item:
    edits, judged = row.edits or [], row.judged
    verdicts = [version["verdict"] for version in (*edits, *filter(None, [judged]))]
    dangers = [name for verdict in (row.verdict, *verdicts) for name in verdict["dangers"]]
    return Item(
        id=row.id,
        status=row.status,
        text=row.original or row.text,
        message=row.text,
        source=row.source or None,
        **{name: getattr(row, name) for name in FIELDS},
        written=stamp(row.written),
        received=stamp(row.received),
        verdict=Verdict(**row.verdict),
        judged=judged
        and Judged(judged["text"], readable(judged["text"]), Verdict(**judged["verdict"])),
        suggested=row.suggested,
        reason=urgency.reason(row.priority),
        cause=row.cause,
        dangers=list(dict.fromkeys(dangers)) if row.priority >= urgency.DANGER else [],
        reported=row.reported,
        deleted=row.deleted,
        trainable=row.trainable,
        edits=[Edit(readable(e["text"]), stamp(e["until"]), e["verdict"]["action"]) for e in edits],
        case=row.case_id,
        label=row.label if row.status == "decided" else None,
        **more,
    )
