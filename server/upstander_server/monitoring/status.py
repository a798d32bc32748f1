"""The read-only HTTP side of the server: `/`, `/metrics` and `/healthz`."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST

from upstander_common.formats.folders import Address
from upstander_server.monitoring.history import History
from upstander_server.monitoring.metrics import exposition
from upstander_server.monitoring.page import render

log = logging.getLogger("upstander.server")

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CONNECTIONS = 64
# An open page asks again at once, and is kept waiting here: a hidden tab's own timers barely run.
_HOLD_SECONDS = 2.0
_WATCHING_SECONDS = 10.0
_LINGER_SECONDS = 3.0
_WATCHERS = 256


@contextmanager
def status_page(address: Address, history: Callable[[], History]) -> Iterator[None]:
    """A run matters more than its page, so a port that is taken costs only a warning.

    At the end it lingers, briefly, until those who are watching have seen the last state.
    """
    try:
        server = _Server(address, history)
    except OSError as error:
        log.warning(
            "No status page: %s cannot be used (%s). Set status_port in server.toml.",
            *(address.target, error.strerror),
        )
        yield
        return
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        bound = address.model_copy(update={"port": server.server_port})
        log.info("Status is at http://%s/, and metrics at /metrics.", bound.target)
        try:
            yield
        finally:
            server.linger()
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, address: Address, history: Callable[[], History]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self.history, self.private = history, address.host in LOOPBACK
        self.one_at_a_time = threading.Lock()
        self.closing = threading.Event()
        self._open: set[object] = set()
        self._watchers: dict[str, float] = {}
        self._changed = threading.Condition()
        super().__init__((address.host, address.port), _Handler)

    def watched_by(self, watcher: str, up_to_date: bool = False) -> None:
        with self._changed:
            self._watchers.pop(watcher, None)
            if not up_to_date:
                self._watchers[watcher] = time.monotonic()
            if len(self._watchers) > _WATCHERS:
                del self._watchers[next(iter(self._watchers))]
            self._changed.notify_all()

    def linger(self) -> None:
        lately = time.monotonic() - _WATCHING_SECONDS
        self.closing.set()
        with self._changed:
            self._changed.wait_for(
                lambda: all(seen < lately for seen in self._watchers.values()), _LINGER_SECONDS
            )

    def verify_request(self, request: object, client_address: object) -> bool:
        self._open.add(request)
        return len(self._open) <= _CONNECTIONS

    def close_request(self, request: socket.socket | tuple[bytes, socket.socket]) -> None:
        self._open.discard(request)
        super().close_request(request)

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("A status request failed.", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        (path, _, query), host = self.path.partition("?"), self.headers.get("Host", "")
        host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        # Another name is a web page that has pointed its own at this machine.
        if self.server.private and host.lower() not in LOOPBACK:
            self.send_error(HTTPStatus.MISDIRECTED_REQUEST)
        elif path == "/healthz":
            self._send("text/plain", b"ok\n")
        elif path == "/metrics":
            self._show(path, CONTENT_TYPE_LATEST, exposition)
        elif path == "/":
            watcher, following = self.path[:64], query.startswith("follow=")
            if following:
                self.server.watched_by(watcher)
                self.server.watched_by(path, up_to_date=True)  # It now has a name of its own.
                self.server.closing.wait(_HOLD_SECONDS)
            self._show(watcher, "text/html; charset=utf-8", lambda found: render(found).encode())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _show(self, watcher: str, kind: str, make: Callable[[History], bytes]) -> None:
        self.server.watched_by(watcher)
        with self.server.one_at_a_time:
            history = self.server.history()
            body = make(history)
        self._send(kind, body)
        self.server.watched_by(watcher, up_to_date=not history.running)

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
