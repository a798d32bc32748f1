"""`/health` and `/metrics`. Both answer soon, however slow the store is."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from upstander_moderation.metrics import Metrics
from upstander_moderation.queue.summary import open_danger
from upstander_moderation.refusal import warn_seldom
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.store import Database, StoreError

T = TypeVar("T")

_WAIT_SECONDS = 2
_STUCK_SECONDS = 30
_GAP_SECONDS = 0.25


@dataclass
class Health:
    status: Literal["ok", "stale", "down"]
    model: str
    personal: bool
    learnt_from: int
    problem: str | None = None


class _Probe(Generic[T]):
    """One question to the store at a time, which all who ask meanwhile share."""

    def __init__(self, question: Callable[[], T]) -> None:
        self._question, self._started = question, 0.0
        self._task: asyncio.Task[None] | None = None
        self._answer: T | None = None
        self._failed = False

    async def ask(self) -> tuple[T | None, bool]:
        """The latest answer, and whether the store has failed or is stuck."""
        if self._task is None or self._task.done():
            # Anyone may call /health, which must not keep the store busy.
            gap = self._started + _GAP_SECONDS - time.monotonic()
            self._task = asyncio.create_task(self._run(gap))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(self._task), _WAIT_SECONDS)
        return self._answer, self._failed or time.monotonic() - self._started > _STUCK_SECONDS

    async def _run(self, gap: float) -> None:
        self._started = time.monotonic() + max(gap, 0)
        await asyncio.sleep(gap)
        try:
            self._answer, self._failed = await asyncio.to_thread(self._question), False
        except StoreError as error:
            self._failed = True
            warn_seldom(str(error))


def routes(live: LiveModel, database: Database, metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["Status"])

    def count_danger() -> tuple[int, float | None]:
        with database.read() as connection:
            return open_danger(connection)

    writing, danger = _Probe(database.check), _Probe(count_danger)

    @router.get("/health", openapi_extra={"security": []}, response_model_exclude_none=True)
    async def health(response: Response) -> Health:
        """`stale` means that the folder holds a model that could not be loaded. `down` is a 503,
        when the model has stopped or the store cannot be written, and its `problem` says which.
        `learnt_from` is how many decisions the answering model was fitted to.
        """
        _, failed = await writing.ask()
        model = live.model
        about = model.name, model.personal, model.learnt_from
        if model.alive and not failed:
            return Health("stale" if live.stale else "ok", *about)
        response.status_code = 503
        problem = "the store cannot be written" if failed else "the model's process has stopped"
        return Health("down", *about, f"{problem}. The service's log says more.")

    @router.get("/metrics", response_class=PlainTextResponse)
    async def report_metrics() -> Response:
        """Counts and timings for Prometheus."""
        if answer := (await danger.ask())[0]:
            count, since = answer
            metrics.danger.set(count)
            metrics.danger_age.set(max(0, time.time() - since) if since else 0)
        return Response(generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    return router
