"""What every connector does: send posts to the service, and carry out its moderators' decisions.

A connector queues nothing on disk. The platform keeps the posts, and the connector's position
moves only past those that the service has accepted. The service keeps the decisions, and one is
acknowledged only when its post has gone.
"""

import asyncio
import json
import logging
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import httpx
from aiohttp import web
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from upstander_common.errors import UpstanderError

log = logging.getLogger("upstander.connect")

_LONGEST_WAIT_SECONDS = 60


class UnavailableError(UpstanderError):
    """The same request may work later."""

    def __init__(self, problem: str, wait: float = 0) -> None:
        super().__init__(problem)
        self.wait = wait


@dataclass(frozen=True)
class Post:
    text: str
    author: str
    target: str | None
    thread: str
    url: str
    time: float
    author_name: str | None = None


def secret(name: str) -> str:
    """From the variable, or from the file that `NAME_FILE` names."""
    file = os.environ.get(f"{name}_FILE")
    value = (Path(file).read_text("utf-8-sig", "replace") if file else os.getenv(name, "")).strip()
    if not value:
        raise UpstanderError(f"set {name}, or set {name}_FILE to a file that holds it.")
    if not (value.isascii() and value.isprintable()):
        raise UpstanderError(f"{name} must be one line of ASCII, with nothing but the secret.")
    return value


def address(url: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise UpstanderError(f"{url}: an address must start with https:// or http:// and a host.")
    return url.rstrip("/")


async def retrying(attempt: Callable[[], Awaitable[None]]) -> None:
    wait = 1
    while True:
        try:
            return await attempt()
        except UnavailableError as error:
            seconds = max(wait, error.wait)
            log.warning("%s. Trying again in %d s.", error, seconds)
            await asyncio.sleep(seconds)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)


class Service:
    """A post's `external_id` is PLATFORM/ROOM/POST, which is all that removing it takes."""

    def __init__(self, platform: str, url: str, host: str, port: int) -> None:
        self._platform, self._listen = platform, (host, port)
        self._http = httpx.AsyncClient(
            base_url=address(url),
            headers={
                "Authorization": f"Bearer {secret('UPSTANDER_KEY')}",
                "Content-Type": "application/json",
            },
            timeout=120,
            # A proxy that is set for the whole machine must not be handed the messages.
            trust_env=False,
            verify=ssl.create_default_context(),
        )
        signing = secret("UPSTANDER_WEBHOOK_SECRET")
        try:
            self._webhook = Webhook(signing)
        except (ValueError, EmptyWebhookSecretError):
            raise UpstanderError(
                "UPSTANDER_WEBHOOK_SECRET is not what upstander webhook set printed."
            ) from None

    async def send(self, room: str, post_id: str, post: Post) -> None:
        """Sending it again is a retry, or with other text an edit."""
        if post.text.strip():
            body = asdict(post) | {"external_id": self._name(room, post_id)}
            await retrying(lambda: self._request("POST", "/v1/messages", json.dumps(body)))

    async def delete(self, room: str, post_id: str) -> None:
        path = f"/v1/messages/{quote(self._name(room, post_id), safe='')}"
        await retrying(lambda: self._request("DELETE", path))

    @asynccontextmanager
    async def removing(self, remove: Callable[[str, str], Awaitable[None]]) -> AsyncIterator[None]:
        """Takes the webhook. `remove` returns once a post has gone, and may be called twice."""

        async def report(request: web.Request) -> web.Response:
            try:
                event = self._webhook.verify(await request.read(), dict(request.headers))
            except (WebhookVerificationError, ValueError):
                log.warning("A report was refused. Check UPSTANDER_WEBHOOK_SECRET and the clock.")
                return web.Response(status=401)
            data = event["data"]
            platform, *place = (data["external_id"] or "").split("/")
            ours = platform == self._platform and len(place) == 2
            if ours and event["type"] == "item.decided" and data["harmful"]:
                try:
                    await remove(*map(unquote, place))
                except UpstanderError as error:
                    log.warning("Item %s is not removed yet: %s.", data["item"], error)
                    return web.Response(status=503)
                log.info("Item %s is removed.", data["item"])
            return web.Response(status=204)

        app = web.Application()
        app.router.add_post("/", report)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *self._listen).start()
            log.info("Taking decisions at http://%s:%s/", *runner.addresses[0][:2])
            yield
        finally:
            await runner.cleanup()
            await self._http.aclose()

    def _name(self, *place: str) -> str:
        return "/".join([self._platform, *(quote(part, safe="!$:") for part in place)])

    async def _request(self, method: str, path: str, body: str | None = None) -> None:
        try:
            answer = await self._http.request(method, path, content=body)
        except httpx.TransportError as error:
            raise UnavailableError(f"The service did not answer ({type(error).__name__})") from None
        status, wait = answer.status_code, answer.headers.get("Retry-After", "")
        if status in (408, 429) or answer.is_server_error:
            problem = f"The service answered {status}"
            raise UnavailableError(problem, int(wait) if wait.isdecimal() else 0)
        if status in (413, 422):
            # It would be refused for ever, and hold up every later post.
            log.warning("The service refused a post (%s), which is skipped.", status)
        elif not answer.is_success:
            raise UpstanderError(
                f"{self._http.base_url} answered {status}. Check --service and UPSTANDER_KEY."
            )
