"""uvicorn gives a connection for ever to send its headers, so silent ones would use up the rest."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from upstander_moderation import limits

# Short of the limit, which leaves the process some of its usual 1,024 files.
_CROWDED = 0.9


class DeadlineProtocol(HttpToolsProtocol):
    """Closes a connection that is late with a request, and the longest idle one when crowded."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > _CROWDED * limits.CONNECTIONS:
            idle = {c: c._deadline for c in self.connections if isinstance(c, DeadlineProtocol)}
            waits = {other: timer.when() for other, timer in idle.items() if timer}
            if waits:
                min(waits, key=waits.__getitem__)._give_up()
        self._wait()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._wait()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _wait(self) -> None:
        self._stop_waiting()
        self._deadline = self.loop.call_later(limits.HEADER_SECONDS, self._give_up)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _give_up(self) -> None:
        self._stop_waiting()
        self.connections.discard(self)
        self.transport.close()
