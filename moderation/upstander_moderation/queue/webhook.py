"""Telling the platform of each decision, in the Standard Webhooks format.

Guarantee: a report is sent until it is accepted or expires, and those of one item arrive in order.
None holds a message or its author.
"""

import base64
import json
import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from sqlalchemy import Connection, delete, exists, insert, select, update
from standardwebhooks.webhooks import Webhook

from upstander_common.errors import UpstanderError
from upstander_moderation.queue import sums
from upstander_moderation.queue.items import PARTS, stamp
from upstander_moderation.store.database import Database
from upstander_moderation.store.options import Options, choose, options
from upstander_moderation.store.tables import context, deliveries, messages

GONE = "the platform answered 410, so nothing is sent until upstander webhook set is run again"

_TIMEOUT_SECONDS = 10
# While one process sends a report the others leave it alone, unless that one has died.
_SENDING_SECONDS = 3 * _TIMEOUT_SECONDS
_FIRST_WAIT_SECONDS = 1
_LONGEST_WAIT_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 86_400

_log = logging.getLogger("upstander.serve")


@dataclass(frozen=True)
class _Failure:
    problem: str
    """Without the address, which may hold a secret of the platform's."""
    pause: float = 0
    """For how many seconds the platform wants no report at all."""


def set_address(database: Database, url: str, new_secret: bool = False) -> str:
    """Returns the secret that signs the reports. Those that wait go to the new address at once."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise UpstanderError("a webhook's address must start with https:// or http:// and a host.")
    with database.write() as connection:
        secret = "" if new_secret else options(connection).webhook_secret
        secret = secret or f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        choose(
            connection, webhook=url, webhook_secret=secret, webhook_gone=False, webhook_resumes=0
        )
        connection.execute(update(deliveries).values(due=0))
    return secret


def remove_address(database: Database) -> int:
    """Returns how many reports were still waiting, and are dropped."""
    with database.write(create=False) as connection:
        choose(connection, webhook="", webhook_secret="")
        return connection.execute(delete(deliveries)).rowcount


def enqueue(
    connection: Connection,
    numbers: Sequence[int],
    kind: str,
    moderator: str | None = None,
    label: str | None = None,
    harmful: bool | None = None,
) -> None:
    """One report for each post, so an item with parts has several."""
    if not options(connection).webhook:
        return
    now, post = time.time(), messages.c["external_id", "source"]
    own = select(messages.c.id.label("item"), *post)
    parts = select(context.c.item, *post).join_from(context, messages)
    parts = parts.where(context.c.role.in_(PARTS), messages.c.external_id.is_not(None))
    outcome = {"label": label, "harmful": harmful, "moderator": moderator}
    for some in sums.in_parts(numbers):
        both = own.where(messages.c.id.in_(some)).union_all(parts.where(context.c.item.in_(some)))
        rows = []
        for item, external_id, source in connection.execute(both):
            data = {"item": item, "external_id": external_id, "source": source or None, **outcome}
            body = json.dumps({"type": f"item.{kind}", "timestamp": stamp(now), "data": data})
            row = {"item": item, "event": f"msg_{secrets.token_hex(16)}", "body": body}
            rows.append(row | {"created": now, "due": now, "attempts": 0})
        connection.execute(insert(deliveries), rows)


def deliver_next(database: Database, client: Callable[[], httpx.Client]) -> bool:
    """Tries the report that has been due longest. False if none is."""
    with database.read() as connection:
        if not _due(connection):
            return False
    with database.write() as connection:
        if not (report := _due(connection)):
            return False
        this, chosen = deliveries.c.id == report.id, options(connection)
        connection.execute(
            update(deliveries).where(this).values(due=time.time() + _SENDING_SECONDS)
        )
    failure = _send(client(), chosen, report)
    with database.write() as connection:
        if failure is None:
            connection.execute(delete(deliveries).where(this))
            return True
        wait = min(_FIRST_WAIT_SECONDS * 2**report.attempts, _LONGEST_WAIT_SECONDS)
        retry = {"attempts": report.attempts + 1, "due": time.time() + wait}
        connection.execute(update(deliveries).where(this).values(**retry, problem=failure.problem))
        # The operator may have given another address meanwhile.
        if options(connection).webhook == chosen.webhook:
            gone = failure.problem == GONE
            choose(connection, webhook_gone=gone, webhook_resumes=time.time() + failure.pause)
    if failure.problem == GONE:
        _log.warning("The webhook has stopped: %s.", GONE)
    elif not report.attempts:
        problem = failure.problem
        _log.warning("The webhook failed for item %s (%s), and will retry.", report.item, problem)
    return True


def _due(connection: Connection) -> Any:
    chosen, now = options(connection), time.time()
    if chosen.webhook_gone or now < chosen.webhook_resumes <= now + _LONGEST_PAUSE_SECONDS:
        return None
    other = deliveries.alias()
    behind = exists().where(other.c.item == deliveries.c.item, other.c.id < deliveries.c.id)
    # A time that is too far off was set by a clock that has since been put back.
    due = (deliveries.c.due <= now) | (deliveries.c.due > now + 2 * _LONGEST_WAIT_SECONDS)
    query = select(deliveries).where(due, ~behind)
    return connection.execute(query.order_by(deliveries.c.due).limit(1)).first()


def _send(client: httpx.Client, chosen: Options, report: Any) -> _Failure | None:
    now = datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": report.event,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(chosen.webhook_secret).sign(report.event, now, report.body),
    }
    try:
        # As a stream, so that the answer's body is never read.
        with client.stream(
            "POST", chosen.webhook, content=report.body, headers=headers, timeout=_TIMEOUT_SECONDS
        ) as answer:
            if answer.is_success:
                return None
            problem = GONE if answer.status_code == 410 else f"status {answer.status_code}"
            return _Failure(problem, _pause(answer.headers.get("Retry-After", "0")))
    except httpx.HTTPError as error:
        return _Failure(type(error).__name__)


def _pause(retry_after: str) -> float:
    """The header gives either seconds or a date."""
    try:
        if retry_after.isdecimal():
            return min(int(retry_after), _LONGEST_PAUSE_SECONDS)
        seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(seconds, _LONGEST_PAUSE_SECONDS)
