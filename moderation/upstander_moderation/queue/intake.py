"""From a scored message to an item, a part of one, a line of its thread, or nothing."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from upstander_detector.detector import Verdict
from upstander_detector.text.readable import readable
from upstander_moderation import limits
from upstander_moderation.queue import (
    alerts,
    cases,
    groups,
    selection,
    sums,
    threads,
    urgency,
    workload,
)
from upstander_moderation.queue.items import WAITING
from upstander_moderation.queue.selection import Selection
from upstander_moderation.queue.sent import FIELDS, Sent
from upstander_moderation.queue.threads import Message
from upstander_moderation.scoring.scored import Scored
from upstander_moderation.store.corrections import is_cleared
from upstander_moderation.store.database import Database
from upstander_moderation.store.marks import folded, listed
from upstander_moderation.store.options import options
from upstander_moderation.store.search import terms_of
from upstander_moderation.store.tables import actions, items, messages

_STORED = select(messages, *items.c["status", "harmful", "reported", "trainable", "suggested"])
_STORED = _STORED.add_columns(items.c.cause).outerjoin(items)
# Building a statement takes longer than running it, so those for every message are built once.
_SAME_POST = _STORED.where(
    messages.c.identity == bindparam("identity"), messages.c.source == bindparam("source")
)
_NEW_MESSAGE, _NEW_ITEM = insert(messages).returning(messages.c.id), insert(items)
_ITEM = select(items).where(items.c.id == bindparam("number"))
_CHANGED_MESSAGE = update(messages).where(messages.c.id == bindparam("number"))


@dataclass(frozen=True)
class Run:
    """An author's messages, read as one."""

    numbers: list[int]
    text: str


@dataclass(frozen=True)
class Taken:
    """`item` is what a moderator will decide it by. If there is none, its `run` may need one."""

    item: int | None = None
    run: Run | None = None


def queued_before(database: Database, batch: Sequence[Sent]) -> set[bytes]:
    """The identities of the uploaded rows that are items already, and so need no scoring."""
    query = select(messages.c.identity).join(items).where(items.c.status != "sample")
    with database.read() as connection:
        identities = [sent.identity for sent in batch]
        return set(connection.scalars(query.where(messages.c.identity.in_(identities))))


def take(
    database: Database,
    batch: Sequence[Sent],
    scores: Sequence[Scored],
    harmless: Collection[str],
    asked: bool = False,
) -> list[Taken]:
    """With `asked`, every message is queued."""
    pairs, unread = list(zip(batch, scores, strict=True)), sum(scored.unread for scored in scores)

    def choose(connection: Connection) -> list[tuple[Sent, Selection]]:
        share = options(connection).sample
        return [(sent, selection.select(sent, one, harmless, share, asked)) for sent, one in pairs]

    chosen = None
    # Most messages are allowed and leave no trace, so they need not wait for a turn to write.
    if not unread and all(one.verdict.action == "allow" and not sent.thread for sent, one in pairs):
        with database.read() as connection:
            chosen = choose(connection)
            if not any(_matters(connection, *pair) for pair in chosen):
                return [Taken()] * len(batch)
    with database.write() as connection:
        intake = _Intake(connection, harmless, paced=not asked)
        taken = [intake.take(*pair) for pair in chosen or choose(connection)]
        sums.resize(connection, {sums.UNREAD: unread} if unread else {})
        sums.rank(connection, intake.changed)
    return taken


def take_runs(
    database: Database, runs: Sequence[Run], verdicts: Sequence[Verdict], harmless: Collection[str]
) -> list[int | None]:
    """The item for each run that needs a person, though none of its messages did."""
    if not any(map(_is_sure, verdicts)):
        return [None] * len(runs)
    with database.write() as connection:
        intake = _Intake(connection, harmless)
        taken = [intake.take_run(*pair) for pair in zip(runs, verdicts, strict=True)]
        sums.rank(connection, intake.changed)
    return taken


def message_row(sent: Sent, verdict: Verdict, now: float) -> dict[str, Any]:
    return {name: getattr(sent, name) for name in (*FIELDS, "identity", "source", "space")} | {
        "text": sent.message,
        "original": None if sent.message == sent.text else sent.text,
        "terms": " ".join(terms_of(sent.message)),
        "verdict": vars(verdict),
        "written": now if sent.written is None else sent.written,
        "received": now,
        "since": now,
        "writer": folded(sent.author),
        "aliases": listed(sent.author_name, *sent.names),
        "aimed_at": sent.aimed_at,
        "kept": False,
        "deleted": False,
        "erased": False,
    }


def item_row(message: Message, chosen: Selection, now: float) -> dict[str, Any]:
    dangers = chosen.verdict.dangers
    return {name: message[name] for name in ("id", "written", "thread", "space")} | {
        "status": "open" if chosen.is_open else "sample",
        "cause": chosen.cause,
        "base": chosen.base,
        "priority": chosen.base,
        "harmful": chosen.harmful,
        "at_risk": bool(dangers) and not chosen.verdict.accuses,
        "reported": chosen.reported,
        "sampled": chosen.cause == "sample" and chosen.even,
        "trainable": chosen.trainable,
        "chance": chosen.chance,
        "verdict": chosen.verdict.action,
        "suggested": chosen.suggested,
        "label": chosen.suggested,
        "changed": now,
        "author": message["writer"] or None,
        "target": message["aimed_at"],
    }


def _is_sure(verdict: Verdict) -> bool:
    """A doubt is not enough for a run, since joining harmless messages raises one too often."""
    return verdict.flagged or bool(verdict.dangers)


def _earlier(connection: Connection, sent: Sent) -> Any:
    post = {"identity": sent.identity, "source": sent.source}
    return sent.identity and connection.execute(_SAME_POST, post).first()


def _matters(connection: Connection, sent: Sent, chosen: Selection) -> bool:
    if chosen.cause or sent.thread or _earlier(connection, sent):
        return True
    if not sent.aimed_at:
        return False
    message = message_row(sent, chosen.verdict, time.time()) | {"id": 0}
    return groups.is_mild(message) or bool(threads.answered(connection, message))


class _Intake:
    """One transaction's work. The items that have `changed` are ranked at its end."""

    def __init__(
        self, connection: Connection, harmless: Collection[str], paced: bool = True
    ) -> None:
        self._per_day = options(connection).per_day * paced
        self._connection, self._harmless, self._now = connection, harmless, time.time()
        self.changed: list[int] = []

    def take(self, sent: Sent, chosen: Selection) -> Taken:
        earlier = _earlier(self._connection, sent)
        was_queued = earlier and earlier.status not in (None, "sample")
        if chosen.otherwise and not was_queued and self._is_kept_out(sent, chosen, bool(earlier)):
            chosen = chosen.otherwise
        if earlier:
            return self._take_again(earlier, sent, chosen)
        if not _matters(self._connection, sent, chosen):
            return Taken()
        row = message_row(sent, chosen.verdict, self._now)
        number = self._connection.scalar(_NEW_MESSAGE, row)
        return self._place(row | {"id": number}, chosen)

    def take_run(self, run: Run, verdict: Verdict) -> int | None:
        """A run that is waiting already grows. Otherwise its last message becomes the item."""
        connection, numbers = self._connection, run.numbers
        found = connection.execute(
            _STORED.where(messages.c.id.in_(numbers)).order_by(messages.c.id)
        ).all()
        if not _is_sure(verdict) or len(found) < len(numbers):
            return None
        queued = [row for row in found if row.status not in (None, "sample")]
        # A message that was kept out of the queue would otherwise come back as part of a run.
        kept_out = any(row.verdict["action"] != "allow" for row in found if row not in queued)
        if kept_out and not verdict.dangers:
            return None
        # A trainable message is better judged by itself.
        head, *more = queued or [max(found, key=lambda row: (not row.trainable, row.id))]
        parts = threads.parts_with(connection, numbers)
        # Since it was read, another run or a moderator may have taken some of them.
        if more or not (parts.keys() <= {*numbers} and {*parts.values()} <= {head.id}):
            return None
        if head.status not in (None, "sample") and (head.status, head.cause) != ("open", "run"):
            return None
        harmful = selection.is_abuse(verdict)
        suggested = selection.likeliest(verdict, self._harmless, harmful)
        chosen = Selection("run", verdict, urgency.base_priority(verdict), harmful, suggested)
        if head.trainable:
            chosen = replace(chosen, trainable=True, suggested=head.suggested)
        judged = {"text": run.text, "verdict": vars(verdict)}
        self._update(head.id, judged=judged, terms=" ".join(terms_of(readable(run.text))))
        self._queue(head._mapping, chosen)
        threads.link(connection, head.id, {*numbers} - {head.id}, "run")
        self._group(head._mapping, chosen)
        return int(head.id)

    def _is_kept_out(self, sent: Sent, chosen: Selection, again: bool) -> bool:
        connection, harm = self._connection, chosen.verdict.harm
        if is_cleared(connection, sent.text, self._harmless):
            return True
        written = self._now if sent.written is None else sent.written
        if not self._per_day or workload.has_room(connection, self._per_day, written, harm):
            return False
        if not again:
            workload.record(connection, written, self._now, harm, queued=False, exempt=False)
        return True

    def _take_again(self, earlier: Any, sent: Sent, chosen: Selection) -> Taken:
        """A retry, a report of a post that was sent before, or an edit."""
        was_queued, message = earlier.status not in (None, "sample"), dict(earlier._mapping)
        if (earlier.original or earlier.text) == sent.text:
            upheld = earlier.status == "decided" and earlier.harmful
            news = sent.reported and not (earlier.reported or upheld)
            if was_queued and not news:
                return Taken(earlier.id)
            if not chosen.is_open:
                return Taken(threads.parts_with(self._connection, [earlier.id]).get(earlier.id))
            if not was_queued:
                self._update(earlier.id, verdict=vars(chosen.verdict))
            return self._place(message, chosen, "reported")
        message |= (change := self._edited(earlier, sent, chosen))
        self._update(earlier.id, **change)
        if change["judged"]:
            # What was said before it was softened still has to be judged, and is not what it says.
            self._connection.execute(update(items).filter_by(id=earlier.id).values(trainable=False))
            return Taken(earlier.id if earlier.status in WAITING else None)
        if earlier.status == "sample" and not chosen.cause:
            chosen = replace(chosen, cause="sample", base=0, even=False)
        return self._place(message, chosen, "edited")

    def _edited(self, earlier: Any, sent: Sent, chosen: Selection) -> dict[str, Any]:
        new = message_row(sent, chosen.verdict, self._now)
        before = {"text": earlier.original or earlier.text, "verdict": earlier.verdict}
        edits: list[Any] = [*(earlier.edits or []), before | {"until": self._now}]
        del edits[1 : 1 + max(0, len(edits) - limits.EDITS)]
        softened = earlier.status not in (None, "sample") and not (
            chosen.is_open or chosen.trainable
        )
        return {name: new[name] for name in ("text", "original", "verdict", "since", "deleted")} | {
            "edits": edits,
            "judged": (earlier.judged or before) if softened else None,
            "terms": " ".join(terms_of(sent.message, *(edit["text"] for edit in edits))),
            "aimed_at": earlier.aimed_at or sent.aimed_at,
        }

    def _place(self, message: Message, chosen: Selection, again: str = "") -> Taken:
        connection, number = self._connection, message["id"]
        if at_risk := threads.answered(connection, message):
            base = urgency.base_priority(chosen.verdict, urgency.REPLY)
            chosen = replace(chosen, cause="reply", base=base, chance=1)
            threads.link(connection, at_risk, [number], "reply")
        if chosen.cause:
            self._queue(message, chosen, again)
        if chosen.is_open:
            self._group(message, chosen)
        if chosen.is_open or message.get("status") in ("open", "escalated"):
            return Taken(number)
        threads.keep_context(connection, message, queued=False)
        if groups.is_mild(message) and (head := self._pile_on(message, chosen)):
            return Taken(head)
        if message["thread"] and message["writer"] and threads.is_short(message["text"]):
            run = threads.run_up_to(connection, message)
            if len(run) > 1:
                text = " ".join((part["original"] or part["text"]).strip() for part in run)
                return Taken(run=Run([part["id"] for part in run], text))
        return Taken()

    def _pile_on(self, message: Message, chosen: Selection) -> int | None:
        if not (head := groups.join_pile_on(self._connection, message)):
            if not (found := groups.pile_on(self._connection, message)):
                return None
            queued, mild = found
            if not queued:
                self._queue(message, chosen.accused("pile-on", self._harmless))
                queued = [message["id"]]
            head = groups.form_pile_on(self._connection, queued, mild)
            self.changed += queued
        self.changed.append(head)
        return head

    def _group(self, message: Message, chosen: Selection) -> None:
        connection = self._connection
        if not (chosen.harmful and message["aimed_at"]) or groups.join_group(connection, message):
            return
        if found := groups.pile_on(connection, message):
            groups.form_pile_on(connection, *found)
        self.changed += found[0] if found else groups.form_raid(connection, message)

    def _queue(self, message: Message, chosen: Selection, again: str = "") -> None:
        """Makes the item, or brings up to date the one that the message has."""
        connection, number = self._connection, message["id"]
        row = item_row(message, chosen, self._now)
        old = connection.execute(_ITEM, {"number": number}).first()
        waited = old is not None and old.status in ("open", "escalated")
        if old is None:
            connection.execute(_NEW_ITEM, row)
            self._update(number, kept=True)
        else:
            row["reported"] |= old.reported
            if again == "edited" and old.trainable and old.status in WAITING:
                # Its first text was trainable and is gone, so the label is not of that message.
                row["trainable"] = False
            elif again == "reported" and not chosen.trainable:
                row["trainable"] = old.trainable
            if waited:
                row |= {name: getattr(old, name) for name in ("status", "changed")}
                row |= {
                    "base": max(old.base, chosen.base),
                    "at_risk": old.at_risk or row["at_risk"],
                }
                if old.cause == "pile-on" or not chosen.is_open:
                    row |= {"cause": old.cause, "harmful": old.harmful, "sampled": False}
            elif old.status != "sample":
                row["group_id"] = None
                reopened = {"item": number, "kind": again, "time": self._now}
                connection.execute(insert(actions), reopened | {"moderator": message["source"]})
            connection.execute(update(items).where(items.c.id == number).values(row))
        sizes = Counter([row["status"]])
        sizes.subtract([old.status] if old else [])
        sums.resize(connection, sizes)
        self.changed.append(number)
        if chosen.is_open and self._per_day and not waited:
            harm, exempt = chosen.verdict.harm, chosen.cause != "verdict" or not chosen.otherwise
            workload.record(connection, message["written"], self._now, harm, True, exempt)
        if chosen.is_open:
            threads.keep_context(connection, message, queued=True)
            cases.gather(connection, row)
        if chosen.verdict.dangers and not (old and waited and old.base >= urgency.DANGER):
            alerts.of_danger(connection, row)

    def _update(self, number: int, **change: Any) -> None:
        self._connection.execute(_CHANGED_MESSAGE, change | {"number": number})
