"""Telling the platform of each decision, in the Standard Webhooks format.

Guarantee: a report is sent until it is accepted or expires, and those of one item arrive in order.
None holds a message or its author.
"""

import base64
import json
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import httpx
from sqlalchemy import Connection, delete, exists, insert, select, update
from standardwebhooks.webhooks import Webhook

from upstander_common.errors import UpstanderError
from upstander_moderation.queue.items import Item, Kind, stamp
from upstander_moderation.store.database import Database
from upstander_moderation.store.options import Options, choose, options
from upstander_moderation.store.tables import deliveries

_TIMEOUT_SECONDS = 10
# While one process sends a report the others leave it alone, unless that one has died.
_SENDING_SECONDS = 3 * _TIMEOUT_SECONDS
_FIRST_WAIT_SECONDS = 1
_LONGEST_WAIT_SECONDS = 600

_log = logging.getLogger("upstander.serve")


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
        choose(connection, webhook=url, webhook_secret=secret)
        connection.execute(update(deliveries).values(due=0))
    return secret


def remove_address(database: Database) -> int:
    """Returns how many reports were still waiting, and are dropped."""
    with database.write(create=False) as connection:
        choose(connection, webhook="", webhook_secret="")
        return connection.execute(delete(deliveries)).rowcount


def enqueue(
    connection: Connection, item: Item, kind: Kind, now: float, report: Mapping[str, object]
) -> None:
    if options(connection).webhook:
        data = {"item": item.id, "external_id": item.external_id, **report}
        body = json.dumps({"type": f"item.{kind}", "timestamp": stamp(now), "data": data})
        row = {"item": item.id, "event": f"msg_{secrets.token_hex(16)}", "body": body}
        connection.execute(insert(deliveries), row | {"created": now, "due": now, "attempts": 0})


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
    problem = _send(client(), chosen, report)
    with database.write() as connection:
        if problem is None:
            connection.execute(delete(deliveries).where(this))
            return True
        wait = min(_FIRST_WAIT_SECONDS * 2**report.attempts, _LONGEST_WAIT_SECONDS)
        retry = {"attempts": report.attempts + 1, "due": time.time() + wait, "problem": problem}
        connection.execute(update(deliveries).where(this).values(retry))
    if not report.attempts:
        _log.warning("The webhook failed for item %s (%s), and will retry.", report.item, problem)
    return True


def _due(connection: Connection) -> Any:
    other = deliveries.alias()
    behind = exists().where(other.c.item == deliveries.c.item, other.c.id < deliveries.c.id)
    query = select(deliveries).where(deliveries.c.due <= time.time(), ~behind)
    return connection.execute(query.order_by(deliveries.c.due).limit(1)).first()


def _send(client: httpx.Client, chosen: Options, report: Any) -> str | None:
    """What went wrong, without the address, which may hold a secret of the platform's."""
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
            return None if answer.is_success else f"status {answer.status_code}"
    except httpx.HTTPError as error:
        return type(error).__name__
