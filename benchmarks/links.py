"""A full-size request and update over slow links, and how soon a silent link is noticed.

Each link is a relay on loopback whose buffers hold a whole update, as a proxy's can.
"""

import json
import math
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict

from benchmarks.scale import full_size_plan
from upstander.provision.folders import provision
from upstander.simulation.processes import free_port
from upstander_client.transport.connection import _converse
from upstander_common.formats.folders import SiteSettings, site_names
from upstander_common.wire import codec, messages
from upstander_server.transport.grid import GrpcGrid
from upstander_server.transport.sites import node_of

KILOBITS = (1024, 256, 128, 64, 0)
_CONTENT = RecordDict({"vector": messages.vector_record(np.ones(249_000))})


class Relay:
    def __init__(self, port: int) -> None:
        self.kilobits, self._far = math.inf, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._connect, daemon=True).start()

    def _connect(self) -> None:
        near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._far))
        threading.Thread(target=self._carry, args=(near, far), daemon=True).start()
        self._carry(far, near)

    def _carry(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(2048):
                if self.kilobits:
                    time.sleep(8 * len(data) / (1000 * self.kilobits))
                    target.sendall(data)


class Echo:
    """As much of a client as its connection needs."""

    fatal = None

    def __init__(self, folder: Path, port: int) -> None:
        settings = SiteSettings.of(folder).model_copy(update={"port": port})
        site = SimpleNamespace(folder=folder, settings=settings)
        self.responder = SimpleNamespace(site=site, final=None)

    def __call__(self, request: Message, _: object) -> Message:
        return Message(_CONTENT, reply_to=request)


def exchange(grid: GrpcGrid, folder: Path, kilobits: int) -> dict[str, Any]:
    relay, node = Relay(grid.port), node_of(folder.name)
    site = threading.Thread(target=_converse, args=(Echo(folder, relay.port),), daemon=True)
    site.start()
    while node not in grid.get_node_ids():
        time.sleep(0.05)
    relay.kilobits, started = kilobits, time.monotonic()
    (reply,) = grid.send_and_receive([codec.new_message(_CONTENT, node, "train")])
    if not reply.has_content():
        site.join()
    outcome = "answered" if reply.has_content() else "given up by both ends"
    return {"kilobits": kilobits, "outcome": outcome, "seconds": round(time.monotonic() - started)}


def main() -> None:
    plan = full_size_plan(len(KILOBITS), 1, secure=False)
    with tempfile.TemporaryDirectory() as scratch:
        provision(out := Path(scratch), plan, "127.0.0.1", free_port(), public_site=False)
        folders = [out / name for name in site_names(len(KILOBITS))]
        with GrpcGrid(out / "server", plan) as grid, ThreadPoolExecutor(len(folders)) as pool:
            for result in pool.map(lambda *link: exchange(grid, *link), folders, KILOBITS):
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
