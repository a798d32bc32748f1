"""The routes as one application, and the server that runs it."""

import logging
import re
import socket
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from upstander_client.moderation import api, limits, openai, perspective, review
from upstander_client.moderation.feedback import Feedback
from upstander_client.moderation.guard import Guard, is_loopback
from upstander_client.moderation.live import LiveModel
from upstander_client.moderation.metrics import Metrics
from upstander_client.moderation.refusal import Refusal
from upstander_client.moderation.store import StoreError
from upstander_common.errors import UpstanderError

_TOKEN = re.compile(r"[!-~]{16,}")
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
_SECONDS_TO_FINISH = 30

_log = logging.getLogger("upstander.serve")


class Problem(BaseModel):
    """OpenAI's and Perspective's routes add the fields of their own errors."""

    message: str


class Refused(BaseModel):
    error: Problem


def serve(
    model: Path, feedback: Feedback, host: str, port: int, token: str | None, rate: int
) -> None:
    if token is None and not is_loopback(host):
        raise UpstanderError(
            f"to serve on {host}, where other machines can call, set UPSTANDER_TOKEN. {_MAKE_ONE}"
        )
    if token is not None and not _TOKEN.fullmatch(token):
        raise UpstanderError(
            f"UPSTANDER_TOKEN needs 16 or more ASCII characters, and no spaces. {_MAKE_ONE}"
        )
    stored, metrics = feedback.store.count(), Metrics()
    with _listen(host, port) as listener, closing(LiveModel(model, metrics)) as live:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        _log.info("Corrections go to %s, which has %s.", feedback.store.path, f"{stored:,}")
        if not feedback.trains:
            _log.info("That is not a private site's folder, so no run will train on them.")
        if not is_loopback(host):
            _log.warning("This is plain HTTP. Across a network, put a TLS proxy in front of it.")
        _log.info("Review at %s/ and see %s/docs for the API.", address, address)
        server(application(live, feedback, metrics, token, rate)).run([listener])


def application(
    live: LiveModel, feedback: Feedback, metrics: Metrics, token: str | None, rate: int
) -> FastAPI:
    app = FastAPI(
        title="Upstander",
        summary="Verdicts, explanations and corrections, on this machine alone.",
        version=version("upstander"),
        # FastAPI's own pages load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": {"model": Refused, "description": "A refusal"}},
    )
    for router in (
        api.verdict_routes(live),
        api.feedback_routes(live, feedback),
        openai.routes(live),
        perspective.routes(live, feedback),
        api.status_routes(live, metrics),
        review.routes(live, feedback),
    ):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, UpstanderError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, token=token, rate=rate, metrics=metrics)
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}] if token else []
    return app


def server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        # A path or a query can hold a message or the token.
        access_log=False,
        log_level="error",
        lifespan="off",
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
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, RequestValidationError):
        refusal = _invalid(error)
    elif isinstance(error, HTTPException):
        refusal = Refusal(error.status_code, f"{error.detail}. See /docs.", headers=error.headers)
    else:
        refusal = Refusal(503 if isinstance(error, StoreError) else 400, str(error))
    return refusal.response(request.scope["path"])


def _invalid(error: RequestValidationError) -> Refusal:
    """The first fault, without the input that FastAPI would quote."""
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        return Refusal(400, f"the body is not valid JSON: {problem['ctx']['error']}.")
    field = ".".join(map(str, problem["loc"][1:]))[:200]
    words = problem["msg"].removeprefix("Value error, ")
    return Refusal(400, f"{field or 'the body'}: {words}.", field or None)
