"""Upstander's own routes."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from upstander_detector.detector import Explanation, Verdict
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.access import require_lead
from upstander_moderation.http.spreadsheet import csv_lines
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.store import Correction
from upstander_moderation.strings import Message, Text


class OneMessage(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: Message


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid")
    texts: list[Message] = Field(max_length=limits.BATCH_MESSAGES)


class ToExplain(OneMessage):
    method: Literal["lime", "ig"] = "lime"


class NewCorrection(OneMessage):
    label: Text = Field(max_length=1000, description="One of the model's labels.")
    author: Message = Field(
        default="",
        description="Kept as a hash, so that they can be erased. Needed where it is the unit.",
    )


@dataclass
class Verdicts:
    verdicts: list[Verdict]


@dataclass
class StoredCorrection:
    """The message has any one of its `labels`, and `label` is the first of them."""

    id: int
    time: str
    text: str
    label: str
    labels: tuple[str, ...]

    @classmethod
    def of(cls, correction: Correction) -> "StoredCorrection":
        return cls(
            correction.id, correction.time, correction.text, correction.label, correction.labels
        )


@dataclass
class Corrections:
    total: int
    corrections: list[StoredCorrection]


@dataclass
class Deleted:
    deleted: int


def verdict_routes(live: LiveModel) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Verdicts"])

    @router.post("/predict")
    async def predict(body: OneMessage) -> Verdict:
        """Give a verdict on one message."""
        with live.use() as model:
            return (await model.predict([body.text]))[0]

    @router.post("/predict/batch")
    async def predict_batch(body: Batch) -> Verdicts:
        """Give a verdict on each message, in order."""
        with live.use() as model:
            return Verdicts(await model.predict(body.texts))

    @router.post("/explain")
    async def explain(body: ToExplain) -> Explanation:
        """Weigh each word of a message. Offsets count code points. This takes seconds."""
        with live.use() as model:
            return await model.explain(body.text, body.method)

    return router


def feedback_routes(live: LiveModel, feedback: Feedback) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Corrections"])
    store = feedback.store

    @router.post("/feedback")
    def add_correction(body: NewCorrection) -> StoredCorrection:
        """Store a message's right label, in place of any earlier correction of it."""
        label = live.model.label(body.label)
        return StoredCorrection.of(feedback.add(body.text, [label], body.author))

    @router.get("/feedback")
    def list_corrections(
        limit: Annotated[int, Query(ge=0, le=limits.BATCH_MESSAGES)] = 100,
        before: Annotated[int | None, Query(ge=1, lt=2**53, description="An id.")] = None,
    ) -> Corrections:
        """List corrections, newest first."""
        newest = store.newest(limit, before)
        return Corrections(store.count(), [StoredCorrection.of(item) for item in newest])

    @router.get("/feedback.csv", response_class=PlainTextResponse)
    def export_corrections() -> Response:
        """Export every correction for a spreadsheet."""
        store.count()  # Once the answer has begun, it is too late to refuse.
        headers = {"Content-Disposition": 'attachment; filename="corrections.csv"'}
        return StreamingResponse(csv_lines(store), headers=headers, media_type="text/csv")

    @router.delete("/feedback/{id}", dependencies=[Depends(require_lead)])
    def delete_correction(id: int, request: Request) -> Deleted:
        """Delete one correction. For a lead."""
        if not store.delete(id, request.user.name):
            raise Refusal(404, "there is no correction with that id.")
        return Deleted(1)

    @router.delete("/feedback", dependencies=[Depends(require_lead)])
    def delete_all_corrections(
        all: Annotated[Literal["true"], Query()], request: Request
    ) -> Deleted:
        """Delete every correction. For a lead. Without `all=true`, a missing id does no harm."""
        return Deleted(store.delete_all(request.user.name))

    return router
