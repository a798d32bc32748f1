"""Matrix rooms. A sync says which have news, and each is then read on from its stored position."""

import hashlib
import logging
import re
import time
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

import aiohttp
import nio
from nio.api import MessageDirection, RelationshipType

from upstander.connectors.service import (
    Post,
    Service,
    UnavailableError,
    address,
    log,
    retrying,
    secret,
)
from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored

_EVENTS = {"types": ["m.room.message", "m.room.redaction", "m.room.encrypted"]}
_NONE = {"not_types": ["*"]}
_NEWS = {
    "presence": _NONE,
    "account_data": _NONE,
    "room": {"timeline": _EVENTS | {"limit": 1}}
    | dict.fromkeys(("state", "ephemeral", "account_data"), _NONE),
}
# Older clients begin a reply with a copy of what it answers, which the replier did not write.
_QUOTED_HTML = re.compile(r"\A<mx-reply>.*?</mx-reply>", re.DOTALL)
_QUOTED_TEXT = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n")


class Positions(Stored):
    FORMAT: ClassVar[Format] = Format.CONNECTOR
    latest: str | None = None
    """A sync from nothing may be answered from a cache, with a token that is older than these."""
    rooms: dict[str, str]
    """For each room, the sync token up to which the service has everything."""


class RefusedError(UpstanderError):
    """The account may not see or do that, or it is not there."""


class Matrix:
    def __init__(self, service: Service, folder: Path, homeserver: str) -> None:
        self._service, self._path = service, folder / "matrix.json"
        self._positions = Positions.read(self._path) if self._path.exists() else Positions(rooms={})
        self._encrypted: set[str] = set()
        # nio waits out a 429 by itself. Its warnings quote the events that it finds malformed.
        logging.getLogger("nio").setLevel(logging.CRITICAL)
        config = nio.AsyncClientConfig(max_timeouts=0, encryption_enabled=False)
        self._client = nio.AsyncClient(address(homeserver), config=config)
        self._client.access_token = secret("MATRIX_TOKEN")
        self._client.next_batch = self._positions.latest

    async def run(self, names: Sequence[str]) -> None:
        rooms: set[str] = set()

        async def join() -> None:
            for name in names:
                try:
                    rooms.add((await _answer(self._client.join(name))).room_id)
                except RefusedError as error:
                    raise UpstanderError(f"cannot join {name}: {error}.") from None

        async def follow() -> None:
            news = await _answer(self._client.sync(1 if unread else 30_000, _NEWS))
            unread.update(rooms & {*news.rooms.join, *news.rooms.leave})
            for room in rooms & {*news.rooms.leave}:
                log.warning("The account is no longer in %s, so it cannot read it.", room)
            for room in sorted(unread):
                await self._read(room, news.next_batch)
                unread.remove(room)

        try:
            await retrying(join)
            unread = set(rooms)
            async with self._service.removing(self._remove):
                await retrying(follow)
                log.info("Reading %s.", ", ".join(names))
                while True:
                    await retrying(follow)
        finally:
            await self._client.close()

    async def _read(self, room: str, end: str) -> None:
        start: str | None = self._positions.rooms.get(room, end)
        try:
            while start and start != end:
                page = await _answer(
                    self._client.room_messages(
                        room, start, end, MessageDirection.front, 100, _EVENTS
                    )
                )
                for event in page.chunk:
                    await self._forward(room, event.source)
                start = page.end if page.end != start else None
        except RefusedError as error:
            log.warning("%s cannot be read: %s.", room, error)
            return
        self._positions = Positions(latest=end, rooms=self._positions.rooms | {room: end})
        self._positions.write(self._path)

    async def _forward(self, room: str, event: dict[str, Any]) -> None:
        if event["type"] == "m.room.message":
            await self._send(room, event)
        elif event["type"] == "m.room.redaction":
            if gone := _string(event, "redacts") or _string(event, "content", "redacts"):
                await self._service.delete(room, gone)
        elif room not in self._encrypted:
            self._encrypted.add(room)
            log.warning("%s has encrypted messages, which cannot be read.", room)

    async def _send(self, room: str, event: dict[str, Any]) -> None:
        text = _text(event["content"])
        if _string(event, "content", "m.relates_to", "rel_type") == "m.replace":
            first = await self._event(room, _string(event, "content", "m.relates_to", "event_id"))
            # Anyone can send an edit of another's post. That is a post of their own.
            if first.get("sender") == event["sender"] and first["type"] == event["type"]:
                event, text = first, _text(event["content"].get("m.new_content")) or text
        relation = _field(event, "content", "m.relates_to")
        target = None
        if not _field(relation, "is_falling_back"):
            answered = await self._event(room, _string(relation, "m.in_reply_to", "event_id"))
            target = answered.get("sender")
        named = _field(event, "content", "m.mentions", "user_ids")
        if not target and isinstance(named, list) and named:
            target = str(named[0])[:255]
        post = Post(
            text=text,
            author=event["sender"],
            target=target,
            thread=room,
            url=f"https://matrix.to/#/{quote(room)}/{quote(event['event_id'])}",
            time=min(max(event["origin_server_ts"] / 1000, 0), time.time()),
        )
        await self._service.send(room, event["event_id"], post)

    async def _event(self, room: str, event_id: str) -> dict[str, Any]:
        """Empty if there is none to be seen."""
        if not re.fullmatch(r"\$[!-~]{1,254}", event_id):
            return {}
        try:
            return dict((await _answer(self._client.room_get_event(room, event_id))).event.source)
        except RefusedError:
            return {}

    async def _remove(self, room: str, event_id: str) -> None:
        async def edits() -> list[str]:
            found = self._client.room_get_event_relations(
                room, event_id, RelationshipType.replacement
            )
            try:
                return [edit.event_id async for edit in found]
            except AttributeError:  # nio asks an error for its next page.
                raise UnavailableError("the homeserver did not list the post's edits") from None

        # Each edit holds its own copy of the text, and cannot be found once the post has gone.
        for gone in (*await _answer(edits()), event_id):
            once = hashlib.sha256(gone.encode()).hexdigest()
            await _answer(self._client.room_redact(room, gone, "Removed by a moderator", once))


async def _answer(request: Awaitable[Any]) -> Any:
    try:
        answer = await request
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UnavailableError(f"The homeserver did not answer ({type(error).__name__})") from None
    if not isinstance(answer, nio.ErrorResponse):
        return answer
    status = answer.transport_response.status
    if status == 401:
        raise UpstanderError("the homeserver refused MATRIX_TOKEN. Give it a new access token.")
    if 400 <= status < 500:
        raise RefusedError(f"the homeserver answered {status} ({answer.message.rstrip('.')})")
    raise UnavailableError(f"The homeserver answered {status}")


def _field(value: Any, *keys: str) -> Any:
    """An event's content is whatever JSON its sender chose."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _string(value: Any, *keys: str) -> str:
    return found if isinstance(found := _field(value, *keys), str) else ""


def _text(content: Any) -> str:
    """Clients show the HTML if there is any, and it need not say what the plain body does."""
    html = _string(content, "format") == "org.matrix.custom.html"
    shown = _QUOTED_HTML.sub("", _string(content, "formatted_body")) if html else ""
    body = _string(content, "body")
    is_reply = _field(content, "m.relates_to", "m.in_reply_to")
    return shown or (_QUOTED_TEXT.sub("", body) if is_reply else body)
