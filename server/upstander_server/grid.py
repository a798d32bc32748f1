"""A Flower Grid over one gRPC stream for each site, with mutual TLS."""

import asyncio
import itertools
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import grpc
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from upstander_common import wire
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.folders import Credentials, ServerSettings

# A reply a little over the budget costs its site a round. One far over it is not even read.
_TRANSPORT_SLACK = 4_000_000


@dataclass
class _Pending:
    request: Message
    reply: Message | None = None


class GrpcGrid(Grid):
    """Sites are numbered from 1 in the order of `server.toml`, and known by their certificates.

    Every reply with content gains `wire.bytes`, the size that it had on the wire.
    """

    def __init__(self, settings: ServerSettings, credentials: Credentials, max_bytes: int) -> None:
        self.names = dict(enumerate(settings.sites, 1))
        self._nodes = {name: node for node, name in self.names.items()}
        self._max_bytes = max_bytes
        self._run = Run.create_empty(0)
        self._given_up = False
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._pending: dict[int, _Pending] = {}
        self._outboxes: dict[int, asyncio.Queue[int | None]] = {}
        self._working: dict[int, int] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="grid", daemon=True).start()
        starting = asyncio.run_coroutine_threadsafe(self._start(settings, credentials), self._loop)
        self._server, self.port = starting.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, UpstanderError):
            # Otherwise the sites would take this for an outage, and wait for the server's return.
            self._given_up = True
            with self._changed:
                for outbox in self._outboxes.values():
                    self._loop.call_soon_threadsafe(outbox.put_nowait, None)
        asyncio.run_coroutine_threadsafe(self._server.stop(0.5), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return wire.new_message(content, dst_node_id, message_type)

    def get_node_ids(self) -> list[int]:
        """The connected sites, less any that is still at work on a request that was given up."""
        with self._changed:
            overdue = {
                node for node, number in self._working.items() if number not in self._pending
            }
            return sorted(self._outboxes.keys() - overdue)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            number, node = next(self._ids), message.metadata.dst_node_id
            ids.append(str(number))
            request = wire.new_message(
                message.content, node, message.metadata.message_type, ids[-1]
            )
            with self._changed:
                self._pending[number] = _Pending(request)
                if node in self._outboxes:
                    self._loop.call_soon_threadsafe(self._outboxes[node].put_nowait, number)
                else:
                    self._settle(number, Reason.DISCONNECTED)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._changed:
            asked = [number for number in map(int, message_ids) if number in self._pending]
            answered = [number for number in asked if self._pending[number].reply]
            return [reply for number in answered if (reply := self._pending.pop(number).reply)]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Replies as they arrive, so that they need not all be held. Late ones are discarded."""
        deadline = None if timeout is None else time.monotonic() + timeout
        return self._receive(set(self.push_messages(messages)), deadline)

    def _receive(self, waiting: set[str], deadline: float | None) -> Iterator[Message]:
        try:
            while waiting:
                left = None if deadline is None else deadline - time.monotonic()
                with self._changed:
                    replies = self._changed.wait_for(lambda: self.pull_messages(waiting), left)
                if not replies:
                    return
                waiting.difference_update(reply.metadata.reply_to_message_id for reply in replies)
                yield from replies
        finally:
            with self._changed:
                for number in waiting:
                    self._pending.pop(int(number), None)

    async def _start(self, settings: ServerSettings, keys: Credentials) -> tuple[Any, int]:
        options = (
            *wire.KEEPALIVE,
            ("grpc.max_receive_message_length", self._max_bytes + _TRANSPORT_SLACK),
            ("grpc.max_concurrent_streams", 2),
            ("grpc.so_reuseport", 0),
        )
        handlers = {wire.METHOD: grpc.stream_stream_rpc_method_handler(self._serve)}
        service = grpc.method_handlers_generic_handler(wire.SERVICE, handlers)
        server = grpc.aio.server(handlers=[service], options=options)
        tls = grpc.ssl_server_credentials([(keys.key, keys.certificate)], keys.authority, True)
        try:
            port = server.add_secure_port(settings.target, tls)
        except RuntimeError:
            raise UpstanderError(
                f"cannot listen on {settings.target}. Check that the port is free, "
                "and that the key and certificate are those that init wrote."
            ) from None
        await server.start()
        return server, port

    async def _serve(self, _: object, stream: Any) -> None:
        name = next(iter(stream.auth_context().get("x509_common_name", ())), b"").decode()
        if name not in self._nodes:
            await stream.abort(grpc.StatusCode.PERMISSION_DENIED, "this site is not enrolled.")
        node = self._nodes[name]
        outbox: asyncio.Queue[int | None] = asyncio.Queue()
        with self._changed:
            # The newer connection wins: the older may be a dead link that is not yet noticed.
            if node in self._outboxes:
                self._outboxes[node].put_nowait(None)
                self._fail_requests(node)
            self._outboxes[node] = outbox
        answers: asyncio.Queue[bytes | None] = asyncio.Queue(1)
        listening = asyncio.create_task(self._listen(stream, outbox, answers))
        try:
            await self._talk(stream, outbox, answers)
        finally:
            listening.cancel()
            with self._changed:
                replaced = self._outboxes.get(node) is not outbox
                if not replaced:
                    del self._outboxes[node]
                    self._fail_requests(node)
        if replaced:
            await stream.abort(grpc.StatusCode.ABORTED, "another client connected as this site.")
        if self._given_up:
            await stream.abort(grpc.StatusCode.ABORTED, "the run cannot go on, and has ended.")

    @staticmethod
    async def _listen(
        stream: Any, outbox: "asyncio.Queue[int | None]", answers: "asyncio.Queue[bytes | None]"
    ) -> None:
        """Reads all the time, so that a site's leaving is noticed even between requests."""
        while (frame := await stream.read()) is not grpc.aio.EOF:
            await answers.put(frame)
        outbox.put_nowait(None)
        await answers.put(None)

    async def _talk(
        self,
        stream: Any,
        outbox: "asyncio.Queue[int | None]",
        answers: "asyncio.Queue[bytes | None]",
    ) -> None:
        """One request at a time, so that a slow site spends no budget on rounds that are over."""
        while (number := await outbox.get()) is not None:
            pending = self._pending.get(number)
            if pending is None or pending.reply:
                continue
            node = pending.request.metadata.dst_node_id
            with self._changed:
                self._working[node] = number
            await stream.write(wire.encode_request(pending.request, number))
            if (frame := await answers.get()) is None:
                return
            outcome = self._decode(frame, number)
            with self._changed:
                if self._working.get(node) == number:
                    del self._working[node]
                self._settle(number, outcome)

    def _decode(self, frame: bytes, number: int) -> RecordDict | Reason:
        if len(frame) > self._max_bytes:
            return Reason.TOO_LARGE
        try:
            content = wire.decode_reply(frame, number)
        except Rejected as error:
            return error.reason
        content["wire"] = MetricRecord({"bytes": len(frame)})
        return content

    def _fail_requests(self, node: int) -> None:
        self._working.pop(node, None)
        for number, pending in self._pending.items():
            if pending.request.metadata.dst_node_id == node:
                self._settle(number, Reason.DISCONNECTED)

    def _settle(self, number: int, outcome: RecordDict | Reason) -> None:
        with self._changed:
            pending = self._pending.get(number)
            if pending and not pending.reply:
                if isinstance(outcome, Reason):
                    pending.reply = wire.error_reply(outcome, pending.request)
                else:
                    pending.reply = Message(outcome, reply_to=pending.request)
                self._changed.notify_all()
