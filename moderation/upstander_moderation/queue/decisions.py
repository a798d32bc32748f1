"""Deciding, dismissing, escalating and undoing.

Guarantee: the items, their record, their corrections and their webhooks change together or not at
all.
"""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from upstander_common.errors import UpstanderError
from upstander_moderation.queue import cases, sums, webhook
from upstander_moderation.queue.items import (
    NEEDS_HELP,
    WAITING,
    Item,
    Kind,
    MissingError,
    load_one,
    stamp,
)
from upstander_moderation.queue.selection import CHECKS
from upstander_moderation.store import audit, corrections
from upstander_moderation.store.accounts import Caller
from upstander_moderation.store.database import Database
from upstander_moderation.store.marks import writer_of
from upstander_moderation.store.tables import actions, holds, items, messages

_ROWS = select(items, *messages.c["text", "original", "judged"]).join(messages)


class ConflictError(UpstanderError):
    """The item is not as the caller thought. It is given as it is."""

    def __init__(self, message: str, item: Item) -> None:
        super().__init__(message)
        self.item = item


@dataclass(frozen=True)
class Decided:
    """`skipped` are the ids that had gone, or that someone had decided already."""

    decided: int
    skipped: list[int]


@dataclass(frozen=True)
class Moderator:
    """One person's work. A `request` names a decision, so that sending it again is harmless."""

    database: Database
    caller: Caller
    harmless: Collection[str]
    pseudonym: Callable[[str], str]

    def decide(self, number: int, label: str | None, request: str | None = None) -> Item:
        """With no label the item is dismissed, and teaches the model nothing."""
        with self.database.write(create=False) as connection:
            self._decide(connection, [number], label, request)
            return load_one(connection, number)

    def decide_many(
        self,
        numbers: Sequence[int],
        label: str | None,
        request: str | None = None,
        through: int = 0,
    ) -> Decided:
        """The open items of their groups, up to the id `through`, are decided with them."""
        with self.database.write(create=False) as connection:
            groups = {row.group_id for row in _rows(connection, numbers) if through} - {None}
            members = select(items.c.id).where(items.c.group_id.in_(groups), items.c.id <= through)
            more = connection.scalars(members.filter_by(status="open")) if groups else ()
            return self._decide(connection, list(dict.fromkeys([*numbers, *more])), label, request)

    def escalate(self, number: int, note: str, request: str | None = None) -> Item:
        """An item that waits leaves the queue, and a lead can still give it a label."""
        with self.database.write(create=False) as connection:
            if not (rows := _rows(connection, [number])):
                raise MissingError
            if not self._repeats(_actions(connection, [number])[number], request):
                change = {"status": "escalated"} if rows[0].status in WAITING else {}
                batch, _ = self._act(connection, rows, "escalated", lambda _: change, None, request)
                cases.escalate(connection, rows[0], self.caller.name, note, batch)
            return load_one(connection, number)

    def undo(self, number: int, request: str | None = None) -> Item:
        """Takes back the item's last decision, for every item that was decided with it."""
        with self.database.write(create=False) as connection:
            item, last = load_one(connection, number), _standing(connection, [number]).get(number)
            if last is None:
                raise ConflictError("that item is waiting, so there is nothing to undo.", item)
            own = last.moderator == self.caller.name
            if not (own or self.caller.lead) or request not in (None, last.request):
                raise ConflictError(
                    f"{_described(last)}, and only they or a lead can undo it.", item
                )
            together = select(actions.c.item).where(actions.c.batch == last.batch)
            numbers = connection.scalars(together).all() if last.batch else [number]
            undone = [a for a in _standing(connection, numbers).values() if a.batch == last.batch]
            rows = _rows(connection, [action.item for action in undone])
            for some in sums.in_parts([action.id for action in undone]):
                corrections.withdraw(connection, some)
            cases.withdraw(connection, last.batch)
            if last.kind == "escalated":
                reopen = rows[0].status == "escalated"
                self._act(connection, rows, "undone", self._reopened if reopen else lambda _: {})
            else:
                self._act(connection, rows, "undone", self._reopened)
                webhook.enqueue(connection, [r.id for r in rows], "undone", self.caller.name)
            if not own:
                more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
                detail = f"item {number}{more}, after {last.moderator}"
                audit.record(connection, self.caller.name, "reopened", detail)
            return load_one(connection, number)

    def _decide(
        self, connection: Connection, numbers: Sequence[int], label: str | None, request: str | None
    ) -> Decided:
        found, history = _rows(connection, numbers), _actions(connection, numbers)
        done = {row.id for row in found if self._repeats(history[row.id], request)}
        rows = [] if done else [row for row in found if row.status in WAITING]
        if not found:
            raise MissingError
        if not (rows or done):
            last = _standing(connection, [found[0].id], ("escalated",))[found[0].id]
            raise ConflictError(
                f"{_described(last)}, and that stands.", load_one(connection, last.item)
            )
        if rows:
            self._close(connection, rows, label, request)
        done |= {row.id for row in rows}
        return Decided(len(done), [number for number in numbers if number not in done])

    def _close(
        self, connection: Connection, rows: Sequence[Any], label: str | None, request: str | None
    ) -> None:
        kind: Kind = "decided" if label else "dismissed"
        harmful = label not in (None, NEEDS_HELP, *self.harmless)
        change = {"status": kind, "harmful": harmful} | ({"label": label} if label else {})
        batch, numbers = self._act(connection, rows, kind, lambda _: change, label, request)
        name, outcome = self.caller.name, harmful if label else None
        webhook.enqueue(connection, list(numbers), kind, name, label, outcome)
        if label == NEEDS_HELP:
            for row in rows:
                cases.escalate(connection, row, name, "Needs help.", batch, of_author=True)
        elif label:
            corrections.record(connection, list(self._corrections(rows, label, numbers)))

    def _corrections(
        self, rows: Sequence[Any], label: str, numbers: Mapping[int, int]
    ) -> Iterable[dict[str, Any]]:
        keys = self.database.keys()
        for row in rows:
            text, author = row.original or row.text, row.author or ""
            # Only the very text that was picked may enter a run.
            if row.judged and not row.trainable:
                text = row.judged["text"]
            yield corrections.new_row(
                text,
                [label],
                [label] if row.trainable else None,
                self.pseudonym(author),
                keys.seal(writer_of(author)),
                row.space,
            ) | {"action": numbers[row.id], "chance": row.chance}

    def _reopened(self, row: Any) -> dict[str, Any]:
        return {
            "status": "sample" if row.cause in CHECKS else "open",
            "label": row.suggested,
            "harmful": row.cause not in CHECKS and row.suggested not in self.harmless,
        }

    def _act(
        self,
        connection: Connection,
        rows: Sequence[Any],
        kind: Kind,
        change: Callable[[Any], Mapping[str, Any]],
        label: str | None = None,
        request: str | None = None,
    ) -> tuple[str, dict[int, int]]:
        """Returns the batch, and each item's action."""
        now, batch = time.time(), secrets.token_hex(8)
        changes = [{"number": row.id, "changed": now, **change(row)} for row in rows]
        connection.execute(update(items).where(items.c.id == bindparam("number")), changes)
        sizes = Counter(new.get("status", r.status) for new, r in zip(changes, rows, strict=True))
        sizes.subtract(row.status for row in rows)
        sums.resize(connection, sizes)
        numbers = [row.id for row in rows]
        for some in sums.in_parts(numbers):
            connection.execute(delete(holds).where(holds.c.item.in_(some)))
        sums.rank(connection, numbers)
        record = {"kind": kind, "label": label, "moderator": self.caller.name, "time": now}
        records = [record | {"item": n, "request": request, "batch": batch} for n in numbers]
        added = connection.execute(insert(actions).returning(*actions.c["item", "id"]), records)
        return batch, dict(added.all())

    def _repeats(self, history: Iterable[Any], request: str | None) -> bool:
        this = request, self.caller.name
        return bool(request) and any((done.request, done.moderator) == this for done in history)


def _rows(connection: Connection, numbers: Sequence[int]) -> list[Any]:
    queries = (_ROWS.where(items.c.id.in_(some)) for some in sums.in_parts(numbers))
    return [row for query in queries for row in connection.execute(query)]


def _actions(connection: Connection, numbers: Sequence[int]) -> dict[int, list[Any]]:
    found = defaultdict(list)
    for some in sums.in_parts(numbers):
        query = select(actions).where(actions.c.item.in_(some)).order_by(actions.c.id)
        for action in connection.execute(query):
            found[action.item].append(action)
    return found


def _standing(
    connection: Connection, numbers: Sequence[int], ignored: Collection[str] = ()
) -> dict[int, Any]:
    """Each item's last action that has not been undone, nor overtaken by the platform."""
    found = {}
    for number, history in _actions(connection, numbers).items():
        stack: list[Any] = []
        for action in history:
            if action.kind == "undone":
                del stack[-1:]
            else:
                stack = [] if action.kind in ("edited", "reported") else [*stack, action]
        if stack := [action for action in stack if action.kind not in ignored]:
            found[number] = stack[-1]
    return found


def _described(action: Any) -> str:
    what = f"decided it as {action.label}" if action.label else f"{action.kind} it"
    return f"{action.moderator or 'the platform'} {what} at {stamp(action.time)}"
