"""The queue over HTTP."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator
from starlette.concurrency import run_in_threadpool

from upstander_detector.detector import Verdict
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import claims, intake, patterns
from upstander_moderation.queue.decisions import Desk
from upstander_moderation.queue.items import Item, load_one, stamp
from upstander_moderation.queue.listing import Filter, Listing, listing
from upstander_moderation.queue.retention import Erased
from upstander_moderation.queue.summary import Summary, summary
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.strings import Message, Short, Text

_TIME = TypeAdapter(datetime)
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

Number = Annotated[int, Path(ge=0, lt=2**53)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Submission(_Body):
    text: Message
    external_id: Short | None = Field(
        None, description="The platform's own id. Sending it twice makes one item."
    )
    author: Short | None = None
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

    @field_validator("time", mode="before")
    @classmethod
    def _is_a_time(cls, value: object) -> object:
        if value is None or value == "":
            return None
        written = stamp(seconds_of(value))
        return value if isinstance(value, str) else written

    def sent(self) -> intake.Sent:
        given: dict[str, Any] = {name: value for name, value in self if value}
        return intake.Sent(
            **given | {"text": self.text},
            written=seconds_of(self.time) if self.time else None,
            identity=intake.identity_of(self.external_id) if self.external_id else None,
        )


class Page(Filter):
    limit: int = Field(100, ge=0, le=limits.BATCH_MESSAGES)
    offset: int = Field(0, ge=0, lt=2**31)


class Claim(Filter, _Body):
    seat: Short = Field("", description="Tells one moderator's pages apart.")
    count: int = Field(limits.HAND, ge=0, le=limits.LARGEST_HAND)
    keep: list[Annotated[int, Field(ge=0, lt=2**53)]] = Field(
        [], max_length=limits.LARGEST_HAND, description="Items that stay first, if they still wait."
    )


class Named(_Body):
    request_id: Short | None = Field(
        None, description="Names a decision, so that sending it again does nothing more."
    )


class Decision(Named):
    label: Text = Field(max_length=1000, description="One of the model's labels.")


class Erasure(_Body):
    author: Short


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

    def desk(request: Request) -> Desk:
        return Desk(database, request.user.name, live.model.harmless, feedback.pseudonym)

    @router.post("/messages")
    async def submit(body: Submission) -> Submitted:
        """Score a message, and queue it if it needs a person."""
        sent = body.sent()
        with live.use() as model:
            (verdict,) = await model.predict([sent.text])
        (item,) = await run_in_threadpool(intake.take, database, [sent], [verdict], model.harmless)
        return Submitted(verdict, item)

    @router.get("/queue")
    def list_items(page: Annotated[Page, Query()]) -> Listing:
        """List items, the most urgent first."""
        with database.read() as connection:
            return listing(connection, page, page.limit, page.offset)

    @router.post("/queue/claim")
    def claim(body: Claim, request: Request) -> claims.Hand:
        """Take items that nobody else holds, for 90 seconds. Claim again to keep them."""
        return claims.claim(database, request.user.name, body.seat, body, body.count, body.keep)

    @router.get("/queue/{id}")
    def show_item(id: Number) -> Item:
        """Give one item."""
        with database.read() as connection:
            return load_one(connection, id)

    @router.get("/queue/{id}/thread")
    def show_thread(id: Number) -> patterns.Thread:
        """Give up to five messages from each side of an item in its thread."""
        with database.read() as connection:
            return patterns.thread_around(connection, id)

    @router.post("/queue/{id}/decision")
    def decide(id: Number, body: Decision, request: Request) -> Item:
        """Give an item its label, which is also a correction. A second decision gets a 409."""
        return desk(request).decide(id, live.model.label(body.label), body.request_id)

    @router.post("/queue/{id}/undo")
    def undo(id: Number, request: Request, body: Annotated[Named | None, Body()] = None) -> Item:
        """Take back your own decision or dismissal. Someone else's gets a 409."""
        return desk(request).undo(id, body.request_id if body else None)

    @router.post("/queue/{id}/dismissal")
    def dismiss(id: Number, request: Request, body: Annotated[Named | None, Body()] = None) -> Item:
        """Close an item without a label."""
        return desk(request).decide(id, None, body.request_id if body else None)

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

    @router.post("/erasures")
    def erase(body: Erasure) -> Erased:
        """Delete all that one person wrote, from the queue and the corrections."""
        return feedback.erase(body.author)

    return router
