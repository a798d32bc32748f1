"""Deleting what is old, and what a person asks to have erased."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, false, func, select, true

from upstander_moderation import limits
from upstander_moderation.queue import sums
from upstander_moderation.store import corrections, tables
from upstander_moderation.store.database import Database
from upstander_moderation.store.options import options
from upstander_moderation.store.tables import deliveries, items, messages

DAY = 86_400

Wanted = Callable[[str, Sequence[str]], bool]
"""Takes a text, and the hashes that stand for its author. Any of those may be empty."""

_AS_SENT = func.coalesce(messages.c.original, messages.c.text)
_ROWS_AT_ONCE = 500
_GAP_SECONDS = 0.15

_log = logging.getLogger("upstander.serve")


@dataclass(frozen=True)
class Erased:
    """`messages` counts those in the queue, and the allowed ones that showed their threads."""

    messages: int
    corrections: int


def discard(connection: Connection, numbers: Sequence[int]) -> None:
    """Deletes messages, with their items and all that was recorded of them but corrections."""
    for start in range(0, len(numbers), _ROWS_AT_ONCE):
        some = numbers[start : start + _ROWS_AT_ONCE]
        taken = delete(items).where(items.c.id.in_(some)).returning(items.c.status, items.c.target)
        gone = connection.execute(taken).all()
        connection.execute(delete(messages).where(messages.c.id.in_(some)))
        sums.resize(connection, {s: -n for s, n in Counter(row.status for row in gone).items()})
        sums.recount(connection, (row.target for row in gone), ())


def expire(database: Database, now: float | None = None) -> int:
    """Returns how many messages went. It takes many short turns, so that nobody waits long."""
    now, count = now or time.time(), 0
    with database.write(create=False) as connection:
        days = options(connection).keep_days
        late = connection.execute(delete(deliveries).where(deliveries.c.created < now - days * DAY))
    if late.rowcount:
        _log.warning("%s webhook reports were never accepted, and expired.", f"{late.rowcount:,}")
    for kept, age in ((true(), days), (false(), min(days, limits.CONTEXT_DAYS))):
        old = select(messages.c.id).where(
            messages.c.kept == kept, messages.c.received < now - age * DAY
        )
        numbers: Sequence[int] = [0]
        while numbers:
            with database.write(create=False) as connection:
                numbers = connection.scalars(old.limit(_ROWS_AT_ONCE)).all()
                discard(connection, numbers)
            count += len(numbers)
            # Another process waits for its turn by trying again, and needs a gap to find.
            time.sleep(_GAP_SECONDS * (len(numbers) == _ROWS_AT_ONCE))
    if count:
        database.scrub(thoroughly=False)
    return count


def texts_of(database: Database, name: str, pseudonym: str) -> set[str]:
    """All that one person wrote, as it was sent."""
    queued = select(_AS_SENT).where(_written_by(name))
    corrected = select(tables.corrections.c.text).where(corrections.written_by(name, pseudonym))
    with database.read() as connection:
        return {*connection.scalars(queued), *connection.scalars(corrected)}


def erase(
    database: Database, name: str, pseudonym: str, also: Wanted | None, dry_run: bool
) -> Erased:
    """Guarantee: afterwards a SQLite file holds no byte of what they wrote, or `also` picks."""
    kept = tables.corrections.c
    copies = _picked(database, also, messages.c.id, _AS_SENT, messages.c.writer)
    corrected = _picked(database, also, kept.id, kept.text, kept.writer, kept.author)
    with database.write(create=False) as connection:
        theirs = connection.scalars(select(messages.c.id).where(_written_by(name)))
        discard(connection, numbers := sorted({*copies, *theirs}))
        count = corrections.remove(connection, corrections.written_by(name, pseudonym))
        for number in corrected:
            count += corrections.remove(connection, kept.id == number)
        if dry_run:
            connection.rollback()
    if not dry_run:
        database.scrub()
    return Erased(len(numbers), count)


def _written_by(name: str) -> ColumnElement[bool]:
    return (messages.c.writer == corrections.writer_of(name)) & (messages.c.writer != "")


def _picked(
    database: Database, wanted: Wanted | None, key: ColumnElement[int], *asked: ColumnElement[str]
) -> list[int]:
    """A page at a time, so that this long search locks no writer out."""
    found: list[int] = []
    query, last = select(key, *asked).order_by(key).limit(_ROWS_AT_ONCE), 0
    while wanted:
        with database.read() as connection:
            rows = connection.execute(query.where(key > last)).all()
        if not rows:
            break
        found += [number for number, text, *marks in rows if wanted(text, marks)]
        last = rows[-1][0]
    return found
