"""From a scored message to an item, a sample, a line of its thread, or nothing."""

import hashlib
import json
import random
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, insert, select, update

from upstander_detector.detector import Verdict
from upstander_detector.text.readable import readable
from upstander_moderation import limits
from upstander_moderation.queue import sums, urgency
from upstander_moderation.queue.items import SENT
from upstander_moderation.queue.patterns import neighbours
from upstander_moderation.queue.retention import discard
from upstander_moderation.store.corrections import folded, writer_of
from upstander_moderation.store.database import Database
from upstander_moderation.store.options import options
from upstander_moderation.store.tables import items, messages

_MENTION = re.compile(r"(?<![\w@/])@!?(\w{1,64}(?:[.-]\w{1,64}){0,2})")
# What stands for a crowd, or for anyone in a file whose names were masked.
_NOBODY = frozenset({"all", "channel", "everyone", "here", "user", "username"})

_random = random.SystemRandom()


@dataclass(frozen=True)
class Sent:
    text: str
    external_id: str | None = None
    author: str | None = None
    target: str | None = None
    thread: str | None = None
    url: str | None = None
    time: str | None = None
    author_name: str | None = None
    written: float | None = None
    identity: bytes | None = None
    """What a second sending would share. Without one, each sending is a new message."""

    @cached_property
    def message(self) -> str:
        """What the model reads and a moderator sees."""
        return readable(self.text)


def identity_of(*parts: str | None) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]


def target_of(sent: Sent) -> str | None:
    """The target that was given, or else the first person whom the text names with an @."""
    # Markup holds the account that a mention stands for, which the readable text has lost.
    named = (folded(match[1]) for match in _MENTION.finditer(sent.text))
    target = folded(sent.target) or next((name for name in named if name not in _NOBODY), None)
    return None if target == folded(sent.author) else target


def queued_before(database: Database, batch: Sequence[Sent]) -> set[bytes]:
    """The identities of those that are items already, and so need no scoring."""
    query = select(messages.c.identity).join(items).where(items.c.status != "sample")
    with database.read() as connection:
        identities = [sent.identity for sent in batch]
        return set(connection.scalars(query.where(messages.c.identity.in_(identities))))


def take(
    database: Database,
    batch: Sequence[Sent],
    verdicts: Sequence[Verdict],
    harmless: Collection[str],
    everything: bool = False,
) -> list[int | None]:
    """Each message's item, if it needs a person or `everything` is wanted."""
    with database.read() as connection:
        share = options(connection).sample
        statuses = [
            "open" if everything or urgency.needs_a_person(verdict) else _by_chance(share)
            for verdict in verdicts
        ]
        # Most messages are allowed and leave no trace, so they need not wait for a turn to write.
        if not any(statuses) and not any(s.thread or _earlier(connection, s) for s in batch):
            return [None] * len(batch)
    with database.write() as connection:
        taken = [
            _take(connection, sent, verdict, status, harmless)
            for sent, verdict, status in zip(batch, verdicts, statuses, strict=True)
        ]
        sums.recount(
            connection,
            (target_of(sent) for sent, number in zip(batch, taken, strict=True) if number),
            filter(None, taken),
        )
    return taken


def _by_chance(share: float) -> str | None:
    return "sample" if _random.random() < share else None


def _earlier(connection: Connection, sent: Sent) -> Any:
    query = select(*messages.c["id", "text"], items.c.status).outerjoin(items)
    same = query.where(messages.c.identity == sent.identity)
    return sent.identity and connection.execute(same).first()


def _take(
    connection: Connection,
    sent: Sent,
    verdict: Verdict,
    status: str | None,
    harmless: Collection[str],
) -> int | None:
    if earlier := _earlier(connection, sent):
        if earlier.status not in (None, "sample"):
            return int(earlier.id)
        if status != "open" and earlier.text == sent.message:
            return None
        # A post that was allowed may have been edited since.
        discard(connection, [earlier.id])
    if status == "sample" and (
        sums.sizes(connection).get("sample", 0) >= limits.SAMPLES or not sent.message.strip()
    ):
        status = None
    if not (status or sent.thread):
        return None
    now = time.time()
    row = message_row(sent, verdict, now, kept=bool(status))
    number: int = connection.execute(insert(messages).returning(messages.c.id), row).scalar_one()
    if status:
        connection.execute(insert(items), item_row(number, sent, verdict, harmless, status, now))
        sums.resize(connection, {status: 1})
    if sent.thread:
        _keep_context(connection, number, row, status == "open")
    return number if status == "open" else None


def message_row(sent: Sent, verdict: Verdict, now: float, kept: bool) -> dict[str, Any]:
    return {name: getattr(sent, name) for name in (*SENT, "identity")} | {
        "text": sent.message,
        "original": None if sent.message == sent.text else sent.text,
        "verdict": vars(verdict),
        "written": now if sent.written is None else sent.written,
        "received": now,
        "writer": writer_of(sent.author),
        "kept": kept,
    }


def item_row(
    number: int, sent: Sent, verdict: Verdict, harmless: Collection[str], status: str, now: float
) -> dict[str, Any]:
    suggested = urgency.suggestion(verdict, harmless)
    # The sample keeps its order of arrival, so that checking part of it stays a fair test.
    base = urgency.base_priority(verdict) if status == "open" else 0
    return {
        "id": number,
        "status": status,
        "base": base,
        "priority": base,
        "harmful": suggested not in harmless,
        "sampled": status == "sample",
        "verdict": verdict.action,
        "suggested": suggested,
        "label": suggested,
        "written": now if sent.written is None else sent.written,
        "changed": now,
        "author": folded(sent.author) or None,
        "target": target_of(sent),
        "thread": sent.thread,
    }


def _keep_context(connection: Connection, number: int, row: dict[str, Any], queued: bool) -> None:
    """An allowed message outlives its first day only if it is shown beside an item."""
    before, after = neighbours(connection, row["thread"], row["written"], number)
    near = [*before, *after]
    if queued:
        keep = [message.id for message in near if not message.kept]
    else:
        keep = [number] if any(m.status not in (None, "sample") for m in near) else []
    if keep:
        connection.execute(update(messages).where(messages.c.id.in_(keep)).values(kept=True))
