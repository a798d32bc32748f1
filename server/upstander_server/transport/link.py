"""One site's stream. All of this runs on the grid's event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc
from cryptography import x509
from flwr.app import Message, MetricRecord, RecordDict

from upstander_common.errors import Reason, Rejected
from upstander_common.wire import codec
from upstander_server.transport.admission import Refusal

TRANSFERS_AT_ONCE = 16
_PATIENCE_SECONDS = 1.0


@dataclass(eq=False)
class Exchange:
    number: int
    request: Message
    on_reply: Callable[["Exchange"], None]
    reply: Message | None = None
    given_up: bool = False
    make_room: Callable[[], None] | None = None
    """Called on the loop once a large reply has been used."""

    def settle(self, outcome: RecordDict | Reason) -> None:
        if isinstance(outcome, Reason):
            self.reply = codec.error_reply(outcome, self.request)
        else:
            self.reply = Message(outcome, reply_to=self.request)
        self.on_reply(self)


class Window:
    """Few transfers at once, so that memory does not grow with the sites. One that is slow goes on,
    but gives up its place, so that a bad link holds nobody else up.
    """

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(TRANSFERS_AT_ONCE)

    async def enter(self) -> Callable[[], None]:
        await self._places.acquire()

        def leave() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._places.release()

        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, leave)
        return leave


class Link:
    """One request at a time, so that a slow site spends no budget on rounds that are over."""

    def __init__(
        self,
        stream: Any,
        certificate: x509.Certificate,
        max_bytes: int,
        windows: tuple[Window, Window],
    ) -> None:
        self.certificate, self.expires = certificate, certificate.not_valid_after_utc
        self._stream, self._max_bytes, (self._writes, self._reads) = stream, max_bytes, windows
        self._waiting: deque[Exchange] = deque()
        self._current: Exchange | None = None
        self._ready = asyncio.Event()
        self._closed: asyncio.Future[Refusal | None] = asyncio.Future()

    @property
    def overdue(self) -> bool:
        """It is still at work on a request that was given up."""
        current = self._current
        return current is not None and current.given_up

    def send(self, exchange: Exchange) -> None:
        self._waiting.append(exchange)
        self._ready.set()

    def close(self, refusal: Refusal | None = None) -> None:
        if not self._closed.done():
            self._closed.set_result(refusal)

    async def run(self) -> Refusal | None:
        """Until the site leaves, or the link is closed. Returns what to tell the site."""
        tasks = [asyncio.create_task(self._talk()), asyncio.create_task(self._listen())]
        for task in tasks:
            task.add_done_callback(self._ended)
        try:
            return await self._closed
        finally:
            for task in tasks:
                task.cancel()
            unanswered = [self._current, *self._waiting]
            self._current = None
            for exchange in filter(None, unanswered):
                exchange.settle(Reason.DISCONNECTED)

    def _ended(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            task.exception()  # A broken stream is an ordinary way to leave.
        self.close()

    async def _talk(self) -> None:
        await self._stream.send_initial_metadata(codec.GREETING)
        while await self._ready.wait():
            self._ready.clear()
            while self._waiting and self._current is None:
                await self._write_next()

    async def _write_next(self) -> None:
        leave = await self._writes.enter()
        exchange = self._waiting.popleft()
        if not exchange.given_up:
            self._current = exchange
            frame = codec.encode_request(exchange.request, exchange.number)
            for piece in codec.in_pieces(frame):
                await self._stream.write(piece)
        leave()

    async def _listen(self) -> None:
        """Reads all the time, so that a site's leaving is noticed even between requests."""
        while await self._read_next():
            self._ready.set()

    async def _read_next(self) -> bool:
        frame, exchange = await self._stream.read(), self._current
        if exchange and frame == codec.LARGE_FOLLOWS:
            exchange.make_room = await self._reads.enter()
            frame = await self._stream.read()
        if frame is grpc.aio.EOF:
            return False
        if exchange is None:
            self.close((grpc.StatusCode.RESOURCE_EXHAUSTED, "a site may only answer requests."))
            return False
        pieces = codec.Pieces(self._max_bytes + codec.PIECE_BYTES)
        try:
            while (whole := pieces.add(frame)) is None:
                if (frame := await self._stream.read()) is grpc.aio.EOF:
                    return False
        except Rejected as error:
            self._current = None
            exchange.settle(error.reason)
            self.close((grpc.StatusCode.RESOURCE_EXHAUSTED, f"the reply was {error.reason.words}."))
            return False
        self._current = None
        exchange.settle(self._decode(whole, exchange.number))
        return True

    def _decode(self, frame: bytes, number: int) -> RecordDict | Reason:
        if len(frame) > self._max_bytes:
            return Reason.TOO_LARGE
        try:
            content = codec.decode_reply(frame, number)
        except Rejected as error:
            return error.reason
        content["wire"] = MetricRecord({"bytes": len(frame)})
        return content
