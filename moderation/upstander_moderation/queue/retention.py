"""Deleting what is old, and what a platform or a lead has finished with."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    Connection,
    Select,
    delete,
    exists,
    false,
    insert,
    select,
    true,
    tuple_,
    update,
)

from upstander_moderation import limits
from upstander_moderation.queue import cases, groups, sums, threads, urgency, webhook, workload
from upstander_moderation.queue.items import PARTS
from upstander_moderation.store import audit
from upstander_moderation.store.database import Database
from upstander_moderation.store.options import choose, options
from upstander_moderation.store.tables import (
    actions,
    arrivals,
    context,
    deliveries,
    items,
    messages,
)

DAY = 86_400
# A longer gap between two sweeps is taken for the clock's fault.
JUMP_DAYS = 7

_REPORT_DAYS = 3
_ROWS_AT_ONCE = 500
_GAP_SECONDS = 0.15
_OWNER = items.alias()
_LINKED = exists().where(context.c.message == messages.c.id)
_NEEDED = _LINKED.where(
    _OWNER.c.id == context.c.item,
    (_OWNER.c.status == "open")
    | _OWNER.c.case_id.is_not(None)
    | (context.c.role.in_(PARTS) & _OWNER.c.harmful),
)

_log = logging.getLogger("upstander.serve")


def discard(connection: Connection, numbers: Sequence[int]) -> None:
    """Deletes messages, with their items and all that was recorded of them but corrections."""
    for some in sums.in_parts(numbers):
        parts = select(*context.c["space", "target"]).where(context.c.message.in_(some))
        aimed = [(row.space, row.target) for row in connection.execute(parts)]
        taken = delete(items).where(items.c.id.in_(some))
        gone = connection.execute(taken.returning(*items.c["status", "space", "target"])).all()
        connection.execute(delete(messages).where(messages.c.id.in_(some)))
        sums.resize(connection, {s: -n for s, n in Counter(row.status for row in gone).items()})
        sums.recount(connection, [*aimed, *((row.space, row.target) for row in gone)])


def withdraw_post(database: Database, source: str, identity: bytes) -> bool:
    """The platform has deleted a post. Returns whether it was stored.

    A bully can delete what they wrote, so an item stays as evidence. It leaves the queue only if
    removing the post was all that there was to do.
    """
    query = select(messages.c.id, _NEEDED.label("needed"), *items.c["status", "priority"])
    query = query.outerjoin_from(messages, items)
    with database.write(create=False) as connection:
        this = messages.c.identity == identity, messages.c.source == source
        if not (row := connection.execute(query.where(*this)).first()):
            return False
        connection.execute(update(messages).where(*this).values(deleted=True))
        # Whether it stays depends on the site's own model, which must not pick a run's rows.
        connection.execute(update(items).filter_by(id=row.id).values(trainable=False))
        if row.status in (None, "sample") and not row.needed:
            discard(connection, [row.id])
        elif row.status == "open" and urgency.reason(row.priority) == "single":
            now = time.time()
            closed = update(items).filter_by(id=row.id).values(status="dismissed", changed=now)
            connection.execute(closed)
            sums.resize(connection, {"open": -1, "dismissed": 1})
            action = {"item": row.id, "kind": "deleted", "moderator": source, "time": now}
            connection.execute(insert(actions), action)
    return True


def close_case(database: Database, number: int, by: str) -> None:
    """Its messages expire like any others again. Those of someone who was erased go at once."""
    with database.write(create=False) as connection:
        cases.release(connection, number)
        still = select(cases.held().subquery().c.message)
        owed = select(messages.c.id).where(messages.c.erased, messages.c.id.not_in(still))
        discard(connection, erased := connection.scalars(owed).all())
        audit.record(connection, by, "closed case", f"case {number}")
    database.scrub(thoroughly=bool(erased))


def believe_clock(database: Database, now: float) -> bool:
    """After a jump, every age is put back to what it was, so that the jump deletes nothing.

    A service that is only run now and then has one long gap after another, and those do count.
    """
    with database.write(create=False) as connection:
        chosen = options(connection)
        gap = now - chosen.swept
        again = chosen.swept - chosen.long_gap < DAY
        jumped = gap < -DAY or (gap > JUMP_DAYS * DAY and not again)
        for column in (messages.c.since, deliveries.c.created) if jumped else ():
            # What has arrived since the jump has the new time already.
            older = column < now - gap / 2 if gap > 0 else column > now
            connection.execute(update(column.table).where(older).values({column: column + gap}))
        long_gap = now if gap > JUMP_DAYS * DAY else 0 if jumped else chosen.long_gap
        choose(connection, swept=now, long_gap=long_gap)
    if jumped:
        _log.warning("The clock has moved by %.0f days. They do not count as age.", gap / DAY)
    return not jumped


def expire(database: Database, now: float) -> int:
    """Returns how many messages went. Nothing in a case goes, nor undecided danger."""
    with database.write(create=False) as connection:
        days = options(connection).keep_days
        past = arrivals.c.received < now - workload.WINDOW_DAYS * DAY
        connection.execute(delete(arrivals).where(past))
        late = deliveries.c.created < now - max(days, _REPORT_DAYS) * DAY
        if lost := connection.execute(delete(deliveries).where(late)).rowcount:
            _log.warning("%s webhook reports were never accepted, and expired.", f"{lost:,}")

    def older_than(most: float) -> Any:
        return messages.c.since < now - min(days, most) * DAY

    unseen_danger = (items.c.status == "open") & (items.c.base >= urgency.DANGER)
    queued = select(messages.c.id).join(items).where(messages.c.kept == true())
    queued = queued.where(items.c.case_id.is_(None), ~unseen_danger, ~_NEEDED)
    allowed = select(messages.c.id).where(messages.c.kept == false(), ~_NEEDED)
    # Too old for a run or a pile-on.
    spent = older_than(groups.WINDOW_SECONDS / DAY) | (
        older_than(threads.RUN_MESSAGES * threads.RUN_SECONDS / DAY) & messages.c.aimed_at.is_(None)
    )
    unwanted = (spent | _LINKED) & (messages.c.thread.is_(None) | _overtaken())
    count = sum(
        _delete_all(database, query)
        for query in (
            queued.where(older_than(days)),
            queued.where(older_than(limits.SAMPLE_DAYS), items.c.status + "" == "sample"),
            allowed.where(older_than(limits.CONTEXT_DAYS) | unwanted),
        )
    )
    if count:
        database.scrub(thoroughly=False)
    return count


def _overtaken() -> Any:
    """So many have come after it in its thread that no new item would be shown with it."""
    later = messages.alias()
    after = (
        select(later.c.id)
        .where(later.c.thread == messages.c.thread, later.c.space == messages.c.space)
        .where(tuple_(later.c.written, later.c.id) > tuple_(messages.c.written, messages.c.id))
        .correlate(messages)
    )
    return after.limit(1).offset(limits.THREAD_NEIGHBOURS - 1).scalar_subquery().is_not(None)


def _delete_all(database: Database, query: Select[Any]) -> int:
    """In many short turns, so that nobody waits long. Each looks again at what it deletes."""
    with database.read() as connection:
        found, count = connection.scalars(query).all(), 0
    for some in sums.in_parts(found):
        with database.write(create=False) as connection:
            numbers = connection.scalars(query.where(messages.c.id.in_(some))).all()
            undecided = select(items.c.id).where(items.c.id.in_(numbers), items.c.status == "open")
            webhook.enqueue(connection, connection.scalars(undecided).all(), "expired")
            discard(connection, numbers)
        count += len(numbers)
        # Another process waits for its turn by trying again, and needs a gap to find.
        time.sleep(_GAP_SECONDS * (len(some) == _ROWS_AT_ONCE))
    return count
