"""What the page shows of the model's learning, and how moderators steer it."""

from dataclasses import dataclass

from fastapi import APIRouter, Depends, Request
from pydantic import Field

from upstander_common.unit import message_unit
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.access import require_lead
from upstander_moderation.http.queue import StrictBody
from upstander_moderation.learning import Learning
from upstander_moderation.queue import workload
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring.fitting import Decision, Preview
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.scoring.worker import Effect
from upstander_moderation.store.options import options
from upstander_moderation.strings import Message

_FEWEST_TO_ESTIMATE = 100


class Examples(StrictBody):
    texts: list[Message] = Field(min_length=1, max_length=limits.EXAMPLES)
    harmful: bool


class Undo(StrictBody):
    undone: bool


@dataclass
class Progress:
    """`unseen` is the share of abuse that is likely to miss the queue, under `per_day`."""

    learnt_from: int
    effect: Effect | None
    set_aside: int
    problem: str | None
    per_day: int
    unseen: float | None


def routes(live: LiveModel, feedback: Feedback, learning: Learning) -> APIRouter:
    router = APIRouter(prefix="/review", include_in_schema=False)

    def decisions(body: Examples) -> list[Decision]:
        model = live.model
        side = tuple(label for label in model.labels if (label in model.harmless) != body.harmful)
        if not model.harmless:
            raise Refusal(400, "this model has no harmless label, so it cannot be taught a word.")
        if not all(map(message_unit, body.texts)):
            raise Refusal(400, "an example is empty.")
        return [Decision(text, side) for text in dict.fromkeys(body.texts)]

    @router.get("/learning")
    def progress() -> Progress:
        with feedback.database.read() as connection:
            per_day = options(connection).per_day
        model, seen, unseen = live.model, live.recent.newest_first(), None
        if per_day and len(seen) >= _FEWEST_TO_ESTIMATE:
            unseen = workload.unseen_share([s.harm for s in seen], [s.queued for s in seen])
        effect = model.refitted.effect if model.refitted else None
        aside = learning.count_set_aside()
        return Progress(model.learnt_from, effect, aside, learning.problem, per_day, unseen)

    @router.post("/learning", dependencies=[Depends(require_lead)])
    def undo(body: Undo, request: Request) -> None:
        learning.set_aside(body.undone, request.user.name)

    @router.post("/examples/preview")
    def preview(body: Examples) -> Preview:
        return learning.preview(decisions(body))

    @router.post("/examples")
    def teach(body: Examples) -> None:
        learning.teach(decisions(body))

    return router
