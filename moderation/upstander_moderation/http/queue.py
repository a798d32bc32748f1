"""The queue over HTTP."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from upstander_common.task import canonical
from upstander_detector.detector import Verdict
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.receiving import receive
from upstander_moderation.queue import claims, patterns, retention, threads
from upstander_moderation.queue.decisions import Decided, Moderator
from upstander_moderation.queue.items import NEEDS_HELP, Item, load_one, stamp
from upstander_moderation.queue.listing import Filter, Listing, listing
from upstander_moderation.queue.sent import Sent, identity_of
from upstander_moderation.queue.summary import Summary, summary
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.store.accounts import Caller
from upstander_moderation.strings import Message, Short, Text

_TIME = TypeAdapter(datetime)
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

Number = Annotated[int, Path(ge=0, lt=2**53)]
Id = Annotated[int, Field(ge=0, lt=2**53)]


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Submission(StrictBody):
    text: Message
    external_id: Short | None = Field(
        None,
        description="Your own id. With the same text it is a retry, and with other text an edit.",
    )
    author: Short | None = None
    author_name: Short | None = Field(None, description="What to show, if `author` is an id.")
    target: Short | None = Field(
        None, description="Whom it is aimed at. By default, the first @name in the text."
    )
    thread: Short | None = Field(
        None, description="With this, allowed messages are kept for a while as context."
    )
    url: Annotated[Text, Field(max_length=limits.URL_CHARACTERS)] | None = None
    time: Short | None = Field(
        None, description="ISO 8601, in UTC unless it has an offset, or a Unix time."
    )

    reported: bool = Field(False, description="Someone reported it, so it is always queued.")

    @field_validator("time", mode="before")
    @classmethod
    def _is_a_time(cls, value: object) -> object:
        if value is None or value == "":
            return None
        written = stamp(seconds_of(value))
        return value if isinstance(value, str) else written

    def sent(self, caller: Caller) -> Sent:
        given: dict[str, Any] = {name: value for name, value in self if value or name == "text"}
        return Sent(
            **given,
            written=seconds_of(self.time) if self.time else None,
            identity=identity_of(self.external_id) if self.external_id else None,
            source=caller.source,
            space=caller.space,
        )


class Page(Filter):
    limit: int = Field(100, ge=0, le=limits.BATCH_MESSAGES)
    offset: int = Field(0, ge=0, lt=2**31)
    seat: Short = Field("", description="The seat that you claim with, whose holds are not shown.")


class Claim(Filter, StrictBody):
    seat: Short = Field("", description="Tells one moderator's pages apart.")
    count: int = Field(limits.CLAIMED, ge=0, le=limits.MOST_CLAIMED)
    keep: list[Id] = Field(
        [], max_length=limits.MOST_CLAIMED, description="Items that stay first, if they still wait."
    )


class Named(StrictBody):
    request_id: Short | None = Field(
        None, description="Names a decision, so that sending it again does nothing more."
    )


class Decision(Named):
    label: Text = Field(max_length=1000, description="One of the model's labels, or `needs_help`.")


class Decisions(Named):
    ids: list[Id] = Field(min_length=1, max_length=limits.DECIDED_AT_ONCE)
    label: Annotated[Text, Field(max_length=1000)] | None = Field(
        description="As for one item. Null dismisses them."
    )
    through: Id = Field(0, description="Also decides their groups' open items, up to this id.")


class Escalation(Named):
    note: Text = Field(
        "", max_length=limits.NOTE_CHARACTERS, description="What a lead should know."
    )


@dataclass
class Withdrawn:
    """`deleted` is 0 for a post that was never stored, as most allowed ones are not."""

    deleted: int


@dataclass
class Submitted:
    """`item` is null if the message needs no person."""

    verdict: Verdict
    item: int | None


@dataclass
class Targets:
    targets: list[patterns.Targeted]


def seconds_of(time: object) -> float:
    try:
        moment = _TIME.validate_python(time)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValidationError:
        seconds = -1
    if not 0 <= seconds < _LATEST:
        raise ValueError("give a time after 1970 such as 2026-03-01T14:30:00Z, or a Unix time")
    return seconds


def routes(live: LiveModel, feedback: Feedback) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["The queue"])
    database = feedback.database

    def moderator(request: Request) -> Moderator:
        return Moderator(database, request.user, live.model.harmless, feedback.pseudonym)

    def outcome(spelling: str) -> str:
        needs_help = re.sub("[ -]", "_", canonical(spelling)) == NEEDS_HELP
        return NEEDS_HELP if needs_help else live.model.label(spelling)

    @router.post("/messages")
    async def submit(body: Submission, request: Request) -> Submitted:
        """Score a message, and queue it if it needs a person."""
        (answer,) = await receive(live, database, [body.sent(request.user)])
        return Submitted(*answer)

    @router.delete("/messages/{external_id:path}")
    def withdraw(external_id: str, request: Request) -> Withdrawn:
        """Say that a post has gone. Danger, reports and repeated abuse stay in the queue."""
        source, identity = request.user.source, identity_of(external_id)
        live.recent.remove(source, identity)
        return Withdrawn(int(retention.withdraw_post(database, source, identity)))

    @router.get("/queue")
    def list_items(page: Annotated[Page, Query()], request: Request) -> Listing:
        """List items, the most urgent first."""
        with database.read() as connection:
            seat = claims.seat_of(request.user.name, page.seat)
            return listing(connection, page, page.limit, page.offset, seat)

    @router.post("/queue/claim")
    def claim(body: Claim, request: Request) -> claims.Claimed:
        """Take items that nobody else holds, for 90 seconds. Claim again to keep them."""
        return claims.claim(database, request.user.name, body.seat, body, body.count, body.keep)

    @router.get("/queue/{id}")
    def show_item(id: Number) -> Item:
        """Give one item."""
        with database.read() as connection:
            return load_one(connection, id)

    @router.get("/queue/{id}/thread")
    def show_thread(id: Number) -> threads.Thread:
        """Give up to five messages from each side of an item in its thread."""
        with database.read() as connection:
            return threads.thread_around(connection, id)

    @router.post("/queue/{id}/decision")
    def decide(id: Number, body: Decision, request: Request) -> Item:
        """Give an item its label, which is also a correction. A second decision gets a 409."""
        return moderator(request).decide(id, outcome(body.label), body.request_id)

    @router.post("/queue/decisions")
    def decide_many(body: Decisions, request: Request) -> Decided:
        """Give many items one label. Undoing any of them undoes them all."""
        label = None if body.label is None else outcome(body.label)
        return moderator(request).decide_many(body.ids, label, body.request_id, body.through)

    @router.post("/queue/{id}/escalation")
    def escalate(id: Number, body: Escalation, request: Request) -> Item:
        """Open a case for a lead, or add to the one that this person has. It trains nothing."""
        return moderator(request).escalate(id, body.note, body.request_id)

    @router.post("/queue/{id}/undo")
    def undo(id: Number, request: Request, body: Annotated[Named | None, Body()] = None) -> Item:
        """Take back a decision, with all that it covered. Only a lead can take back another's."""
        return moderator(request).undo(id, body.request_id if body else None)

    @router.post("/queue/{id}/dismissal")
    def dismiss(id: Number, request: Request, body: Annotated[Named | None, Body()] = None) -> Item:
        """Close an item without a label."""
        return moderator(request).decide(id, None, body.request_id if body else None)

    @router.get("/patterns")
    def list_targets(
        limit: Annotated[int, Query(ge=0, le=100)] = 20,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> Targets:
        """List those who were the target of three harmful messages or more, the worst first."""
        with database.read() as connection:
            return Targets(patterns.most_targeted(connection, limit, offset))

    @router.get("/summary")
    def summarise() -> Summary:
        """Give the backlog, and how often moderators overrule the model."""
        with database.read() as connection:
            return summary(connection)

    return router
