"""Deciding, dismissing and undoing.

Guarantee: the item, its record, its correction and its webhook change together or not at all.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from upstander_common.errors import UpstanderError
from upstander_moderation.queue import sums, webhook
from upstander_moderation.queue.items import Item, Kind, load_one, stamp
from upstander_moderation.store import corrections
from upstander_moderation.store.database import Database
from upstander_moderation.store.tables import actions, holds, items


class ConflictError(UpstanderError):
    """The item is not as the caller thought. It is given as it is."""

    def __init__(self, message: str, item: Item) -> None:
        super().__init__(message)
        self.item = item


@dataclass(frozen=True)
class Desk:
    """One moderator's work. A `request` names a decision, so that sending it again is harmless."""

    database: Database
    moderator: str
    harmless: Collection[str]
    pseudonym: Callable[[str], str]

    def decide(self, number: int, label: str | None, request: str | None = None) -> Item:
        """With no label the item is dismissed, and teaches the model nothing."""
        with self.database.write(create=False) as connection:
            item, done = load_one(connection, number), _actions(connection, number)
            if request and any((a.request, a.moderator) == (request, self.moderator) for a in done):
                return item
            if item.status in ("decided", "dismissed"):
                raise ConflictError(f"{_described(done[-1])}, and that stands.", item)
            action = self._act(
                connection, item, "decided" if label else "dismissed", label, request
            )
            if label:
                author = item.author or ""
                writer = corrections.writer_of(author)
                corrections.record(
                    connection, action, item.text, label, self.pseudonym(author), writer
                )
            return load_one(connection, number)

    def undo(self, number: int, request: str | None = None) -> Item:
        with self.database.write(create=False) as connection:
            item = load_one(connection, number)
            if item.status not in ("decided", "dismissed"):
                raise ConflictError("that item is waiting, so there is nothing to undo.", item)
            last = _actions(connection, number)[-1]
            if last.moderator != self.moderator or request not in (None, last.request):
                raise ConflictError(f"{_described(last)}, and only they can undo it.", item)
            corrections.withdraw(connection, last.id)
            self._act(connection, item, "undone", None, None)
            return load_one(connection, number)

    def _act(
        self, connection: Connection, item: Item, kind: Kind, label: str | None, request: str | None
    ) -> int:
        now, this = time.time(), items.c.id == item.id
        row = connection.execute(select(items).where(this)).one()
        status = kind if kind != "undone" else "sample" if row.sampled else "open"
        standing = label or item.suggested
        harmful = kind != "dismissed" and standing not in self.harmless
        change = {"status": status, "label": standing, "harmful": harmful, "changed": now}
        connection.execute(update(items).where(this).values(change))
        connection.execute(delete(holds).where(holds.c.item == item.id))
        sums.resize(connection, {item.status: -1, status: 1})
        if harmful != row.harmful:
            sums.recount(connection, [row.target], [item.id])
        report = {"label": label, "moderator": self.moderator}
        webhook.enqueue(
            connection, item, kind, now, report | {"harmful": harmful if label else None}
        )
        record = report | {"item": item.id, "kind": kind, "time": now, "request": request}
        return int(connection.execute(insert(actions).returning(actions.c.id), record).scalar_one())


def _actions(connection: Connection, number: int) -> list[Any]:
    query = select(actions).where(actions.c.item == number).order_by(actions.c.id)
    return list(connection.execute(query))


def _described(action: Any) -> str:
    what = f"decided it as {action.label}" if action.label else "dismissed it"
    return f"{action.moderator} {what} at {stamp(action.time)}"
