"""An item as the API gives it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, select

from upstander_common.errors import UpstanderError
from upstander_detector.detector import Verdict
from upstander_moderation.queue import urgency
from upstander_moderation.store.corrections import writer_of
from upstander_moderation.store.tables import actions, items, messages, targets

Status = Literal["open", "decided", "dismissed", "sample"]
Kind = Literal["decided", "dismissed", "undone"]

SENT = ("external_id", "author", "author_name", "target", "thread", "url", "time")

_NAME = select(messages.c.author_name).where(messages.c.writer == bindparam("writer")).limit(1)


class MissingError(UpstanderError):
    def __init__(self) -> None:
        super().__init__("there is no item with that id. It may have expired, or been erased.")


@dataclass(frozen=True)
class Action:
    kind: Kind
    label: str | None
    moderator: str
    time: str


@dataclass(frozen=True)
class Pattern:
    """The kept messages aimed at one person, less those that a moderator cleared or dismissed."""

    target: str
    target_name: str | None
    messages: int
    authors: int
    first: str
    last: str


@dataclass(frozen=True)
class Item:
    """`message` is `text` without its markup. `time` is as it was sent, and `written` is that, or
    else `received`, in UTC. `suggested` is the label that agrees with the verdict's action.
    """

    id: int
    status: Status
    text: str
    message: str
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
    suggested: str
    reason: urgency.Reason
    dangers: list[str]
    pattern: Pattern | None
    label: str | None
    history: list[Action]


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def name_of(connection: Connection, account: str) -> str | None:
    """Chats mention people by a number, and only their own messages say what they are called."""
    name: str | None = connection.scalar(_NAME, {"writer": writer_of(account)})
    return name


def pattern(connection: Connection, row: Any) -> Pattern:
    name, first, last = name_of(connection, row.name), stamp(row.first), stamp(row.last)
    return Pattern(row.name, name, row.messages, row.authors, first, last)


def load(connection: Connection, numbers: Sequence[int]) -> list[Item]:
    """In the order given, without any that have gone."""
    history = defaultdict(list)
    done = select(actions).where(actions.c.item.in_(numbers)).order_by(actions.c.id)
    for row in connection.execute(done):
        history[row.item].append(Action(row.kind, row.label, row.moderator, stamp(row.time)))
    query = (
        select(messages, *items.c["status", "suggested", "label", "priority"], targets)
        .join_from(items, messages)
        .outerjoin(targets, targets.c.name == items.c.target)
        .where(items.c.id.in_(numbers))
    )
    rows = connection.execute(query).all()
    repeated = {row.name: row for row in rows if (row.messages or 0) >= urgency.REPEATS[0]}
    patterns = {name: pattern(connection, row) for name, row in repeated.items()}
    found = {row.id: _item(row, patterns.get(row.name), history[row.id]) for row in rows}
    return [found[number] for number in numbers if number in found]


def load_one(connection: Connection, number: int) -> Item:
    if not (found := load(connection, [number])):
        raise MissingError
    return found[0]


def _item(row: Any, pattern: Pattern | None, history: list[Action]) -> Item:
    verdict = Verdict(**row.verdict)
    return Item(
        id=row.id,
        status=row.status,
        text=row.original or row.text,
        message=row.text,
        **{name: getattr(row, name) for name in SENT},
        written=stamp(row.written),
        received=stamp(row.received),
        verdict=verdict,
        suggested=row.suggested,
        reason=urgency.reason(row.priority),
        dangers=list(urgency.dangers(verdict)),
        pattern=pattern,
        label=row.label if row.status == "decided" else None,
        history=history,
    )
