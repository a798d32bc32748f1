"""The routes as one application, and the server that runs it."""

import logging
import re
import socket
from contextlib import closing
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from upstander_common.errors import UpstanderError
from upstander_moderation import limits
from upstander_moderation.background import in_background
from upstander_moderation.feedback import Feedback
from upstander_moderation.http import (
    api,
    leads,
    queue,
    reference,
    review,
    sessions,
    status,
    teaching,
    uploads,
)
from upstander_moderation.http.access import Access, is_loopback
from upstander_moderation.http.connections import DeadlineProtocol
from upstander_moderation.http.guard import Guard
from upstander_moderation.http.protocols import batch, openai, perspective
from upstander_moderation.learning import Learning
from upstander_moderation.metrics import Metrics
from upstander_moderation.queue.decisions import ConflictError
from upstander_moderation.queue.erasure import AmbiguousError
from upstander_moderation.queue.items import MissingError
from upstander_moderation.queue.sums import sizes
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring import companions
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.store import StoreError
from upstander_moderation.store.accounts import Accounts
from upstander_moderation.store.options import options

_TOKEN = re.compile(r"[!-~]{16,}")
_URL = re.compile(r"https?://[^\s/?#]+(?:/[^\s?#]*)?")
_STATUSES = {StoreError: 503, MissingError: 404, AmbiguousError: 409}
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
_SECONDS_TO_FINISH = 30

_log = logging.getLogger("upstander.serve")


class Problem(BaseModel):
    """OpenAI's and Perspective's routes add the fields of their own errors."""

    message: str


class Refused(BaseModel):
    error: Problem


@dataclass(frozen=True)
class Listening:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    rate: int = limits.REQUESTS_A_SECOND
    public_url: str | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise UpstanderError(
                f"UPSTANDER_TOKEN needs 16 or more ASCII characters, and no spaces. {_MAKE_ONE}"
            )
        if self.public_url is not None and not _URL.fullmatch(self.public_url):
            raise UpstanderError("--public-url must be like https://forum.example/moderation/.")

    def base_url(self, request: Request) -> str:
        return (self.public_url or str(request.base_url)).rstrip("/") + "/"


def serve(model: Path, feedback: Feedback, listening: Listening, shared: bool) -> None:
    host, metrics = listening.host, Metrics()
    if not (listening.token or is_loopback(host) or Accounts(feedback.database).exist()):
        raise UpstanderError(
            f"to serve on {host}, where other machines can call, add a moderator with upstander "
            f"accounts add, or set UPSTANDER_TOKEN. {_MAKE_ONE}"
        )
    with feedback.database.read() as connection:
        waiting, chosen = sizes(connection).get("open", 0), options(connection)
    public = companions.public_model(model, feedback.trains)
    with (
        _listen(host, listening.port) as listener,
        closing(LiveModel(model, metrics, shared, public)) as live,
    ):
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        stored = f"{waiting:,} open items and {feedback.store.count():,} corrections"
        _log.info(
            "The folder is %s, and %s has %s.",
            feedback.folder,
            feedback.database,
            stored,
        )
        _log.info("Queued messages are deleted after %g days.", chosen.keep_days)
        if chosen.per_day:
            _log.info("The queue is held to about %s items a day.", f"{chosen.per_day:,}")
        if not feedback.trains:
            _log.info(
                "No run trains on its corrections, unless it becomes a private site's folder."
            )
        elif not public:
            _log.warning(
                "The starter is not on disk, so no decision in the queue may enter a run. "
                "Fetch it with upstander predict hello, and start again."
            )
        if not is_loopback(host):
            _log.warning("This is plain HTTP. Across a network, put a TLS proxy in front of it.")
        learning = Learning(live, feedback)
        app = application(live, feedback, metrics, listening, learning)
        address = (listening.public_url or address).rstrip("/")
        with in_background(feedback, f"{address}/"), learning.running():
            _log.info("Review at %s/ and see %s/docs for the API.", address, address)
            server(app).run([listener])


def application(
    live: LiveModel, feedback: Feedback, metrics: Metrics, listening: Listening, learning: Learning
) -> FastAPI:
    app = FastAPI(
        title="Upstander",
        summary="Verdicts, explanations and a queue for moderators.",
        version=version("upstander"),
        # FastAPI's own pages load their scripts from another host.
        openapi_url=None,
        redirect_slashes=False,
        responses={"default": {"model": Refused, "description": "A refusal"}},
    )
    access = Access(Accounts(feedback.database), listening.token, is_loopback(listening.host))
    for router in (
        api.verdict_routes(live),
        queue.routes(live, feedback),
        leads.routes(feedback),
        api.feedback_routes(live, feedback),
        sessions.routes(access.accounts),
        openai.routes(live),
        perspective.routes(live, feedback, listening.base_url),
        batch.routes(),
        status.routes(live, feedback.database, metrics),
        review.routes(live, feedback),
        teaching.routes(live, feedback, learning),
        uploads.routes(live, feedback),
        reference.routes(live, access, listening.base_url),
    ):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, UpstanderError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, access=access, rate=listening.rate, metrics=metrics)
    return app


def server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        # A path or a query can hold a message or the token.
        access_log=False,
        log_level="error",
        lifespan="off",
        http=DeadlineProtocol,
        ws="none",
        server_header=False,
        limit_concurrency=limits.CONNECTIONS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def _listen(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UpstanderError(
            f"cannot listen on {host}, port {port}: {cause}. Give another --host or --port."
        ) from None
    # Connections inherit it. asyncio skips such a socket, and each answer would then wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ConflictError):
        return JSONResponse({"error": {"message": str(error)}, "item": asdict(error.item)}, 409)
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, RequestValidationError):
        refusal = _invalid(error)
    elif isinstance(error, HTTPException):
        refusal = Refusal(error.status_code, f"{error.detail}. See /docs.", headers=error.headers)
    else:
        refusal = Refusal(_STATUSES.get(type(error), 400), str(error))
    return refusal.response(request.scope["path"])


def _invalid(error: RequestValidationError) -> Refusal:
    """The first fault, without the input that FastAPI would quote."""
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        return Refusal(400, f"the body is not valid JSON: {problem['ctx']['error']}.")
    field = ".".join(map(str, problem["loc"][1:]))[:200]
    words = problem["msg"].removeprefix("Value error, ")
    return Refusal(400, f"{field or 'the body'}: {words}.", field or None)
