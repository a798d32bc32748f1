"""The review page, and what only it asks of the service."""

from dataclasses import dataclass
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from starlette.concurrency import run_in_threadpool

from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.api import OneMessage
from upstander_moderation.http.queue import Id, StrictBody
from upstander_moderation.http.receiving import receive
from upstander_moderation.queue import claims
from upstander_moderation.queue.items import Item, load_one
from upstander_moderation.queue.sent import Sent, identity_of
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring import companions
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.strings import Short

PAGE = Path(__file__).parents[1] / "web"

_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Pasted(OneMessage):
    author: Short = ""


class Hold(StrictBody):
    seat: Short
    item: Id | None = None


@dataclass
class Setup:
    moderator: str
    lead: bool
    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    by_author: bool
    trains: bool
    upload_bytes: int
    calibrated: bool
    review: float
    flag: float
    model: str
    notice: str | None
    fetch_languages: str | None
    """The command that would let other languages be read, unless they are."""


def routes(live: LiveModel, feedback: Feedback) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    assets = {path.name: path for path in PAGE.iterdir() if path.suffix in _TYPES}

    @router.get("/")
    async def page() -> Response:
        return FileResponse(PAGE / "review.html")

    @router.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise Refusal(404, "there is no such file.")
        return FileResponse(assets[name], media_type=_TYPES[assets[name].suffix])

    @router.get("/review/setup")
    def setup(request: Request) -> Setup:
        model = live.model
        return Setup(
            request.user.name,
            request.user.lead,
            model.labels,
            model.harmless,
            feedback.by_author,
            feedback.trains,
            limits.UPLOAD_BYTES,
            model.calibrated,
            model.calibration.review,
            model.calibration.flag,
            model.name,
            live.notice(),
            None if companions.multilingual_model() else companions.FETCH_MULTILINGUAL,
        )

    @router.post("/review/message")
    async def paste(body: Pasted) -> Item:
        """Whoever pastes a message wants to see it, so it is queued whatever its verdict."""
        await run_in_threadpool(feedback.check, body.text, body.author)
        author = body.author or None
        sent = Sent(body.text, author=author, identity=identity_of(body.text, author))
        ((_, number),) = await receive(live, feedback.database, [sent], asked=True)

        def load() -> Item:
            with feedback.database.read() as connection:
                return load_one(connection, number or 0)

        return await run_in_threadpool(load)

    @router.post("/review/hold")
    def hold(body: Hold, request: Request) -> None:
        claims.hold(feedback.database, request.user.name, body.seat, body.item)

    return router
