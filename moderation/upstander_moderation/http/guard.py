"""What every request passes first: who may ask, how often, and how much."""

import asyncio
import time
from collections import Counter

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upstander_moderation import limits
from upstander_moderation.http.access import Access
from upstander_moderation.metrics import Metrics
from upstander_moderation.refusal import BATCH, Refusal, log_failure

UPLOAD = "/review/file"

_PROTECTIONS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses before the body is read, and keeps a failure's words out of the log."""

    def __init__(self, app: ASGIApp, access: Access, rate: int, metrics: Metrics) -> None:
        self._app, self._access, self._rate, self._metrics = app, access, rate, metrics
        self._second = 0
        self._requests: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def protected(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_PROTECTIONS)
            await send(message)

        try:
            if scope["path"] != "/health":
                self._count(scope["client"][0])
            scope["user"] = await self._access.admit(scope)
            if scope["path"] != BATCH:
                # Perspective reads a body as JSON whatever its type, and its callers rely on that.
                MutableHeaders(scope=scope)["Content-Type"] = "application/json"
            await self._app(scope, _bounded(scope, receive), protected)
        except Refusal as refusal:
            await refusal.response(scope["path"])(scope, receive, protected)
        except ClientDisconnect:
            return
        except Exception as error:
            log_failure(error)
            if not status:
                failure = Refusal(500, "the service failed. Its log says where.")
                await failure.response(scope["path"])(scope, receive, protected)
        # The route's pattern, since a caller can write anything in a path.
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

    def _count(self, address: str) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[address] += 1
        if self._requests[address] > self._rate:
            raise Refusal(429, f"one address may make {self._rate:,} requests a second.")


def _bounded(scope: Scope, receive: Receive) -> Receive:
    limit = limits.UPLOAD_BYTES if scope["path"] == UPLOAD else limits.BODY_BYTES
    received, arriving, started = 0, True, time.monotonic()

    def check(size: int) -> None:
        if size > limit:
            raise Refusal(413, f"a request may have {limit:,} bytes.", kind="COMMENT_TOO_LONG")

    async def counted() -> Message:
        nonlocal received, arriving
        # A caller that went quiet, or sends a byte now and then, would keep its place for ever.
        pause = limits.BODY_PAUSE_SECONDS
        behind = time.monotonic() - started - received / limits.SLOWEST_BYTES_A_SECOND
        try:
            async with asyncio.timeout(pause - max(behind, 0) if arriving else None):
                message = await receive()
        except TimeoutError:
            raise Refusal(408, f"the request's body fell {pause} seconds behind.") from None
        arriving = message.get("more_body", False)
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(Headers(scope=scope).get("Content-Length", 0)))
    return counted
