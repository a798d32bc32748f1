"""A site behind a proxy, and a link that goes dead without a word."""

import json
import os
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress

import grpc
import pytest

from tests.harness import Federation, in_background, join, until
from tests.tiny import messages
from upstander.provision import folders
from upstander.simulation.processes import free_port
from upstander_client.transport import dial
from upstander_common.formats.folders import Credentials, ServerSettings, SiteSettings
from upstander_common.wire import codec
from upstander_server.transport.grid import GrpcGrid

NAME = "coordinator.test"


class Tunnel(socketserver.StreamRequestHandler):
    """Whatever host is asked for, it connects to that port on loopback."""

    def handle(self):
        request = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.asked.append(request)
        if self.server.refusing:
            self.wfile.write(b"HTTP/1.0 403 Forbidden\r\n\r\n")
            return
        port = int(request.split()[1].rpartition(":")[2])
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            other = {far: self.request, self.request: far}
            while data := (source := select.select(other, [], [])[0][0]).recv(65_536):
                self.server.flowing.wait()
                other[source].sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as made:
        made.daemon_threads, made.asked, made.refusing = True, [], False
        made.flowing, made.address = threading.Event(), f"127.0.0.1:{made.server_address[1]}"
        made.flowing.set()
        monkeypatch.setenv("https_proxy", f"http://ann:secret@{made.address}")
        in_background(made.serve_forever, 0.02)
        yield made
        made.flowing.set()
        made.shutdown()


@pytest.fixture
def distant(make_plan, lean, tmp_path, monkeypatch):
    """Its server has a name that only the proxy can find."""
    monkeypatch.setattr(
        "tests.harness.provision",
        lambda out, plan, *_: folders.provision(out, plan, NAME, free_port(), False),
    )
    fed = Federation(
        tmp_path / "distant", make_plan(*lean, "federation.clients=1", "privacy.mode=off")
    )
    settings = ServerSettings.of(fed.out / "server")
    settings.model_copy(update={"host": "127.0.0.1"}).write(fed.out / "server" / "server.toml")
    return fed


def test_a_server_on_this_machine_is_reached_without_the_proxy(proxy, federation):
    fed = federation("privacy.mode=off")
    with GrpcGrid(fed.out / "server", fed.plan):
        assert dial.describe(fed.out / "site-01")[0] == fed.plan
    assert proxy.asked == []


def test_a_site_trains_through_its_proxy(proxy, distant):
    assert [line["applied"] for line in distant.run([messages(60)])] == [True] * 5
    assert all(request.startswith(f"CONNECT {NAME}:") for request in proxy.asked)
    assert "Basic YW5uOnNlY3JldA==" in proxy.asked[0]


def test_doctor_names_the_proxy_whether_or_not_it_lets_the_site_through(proxy, distant, cli):
    found = []
    with GrpcGrid(distant.out / "server", distant.plan):
        for proxy.refusing in (False, True):
            printed = cli("doctor", distant.out / "site-01", "--json")[1]
            assert "secret" not in printed
            found += [c for c in json.loads(printed)["checks"] if c["check"] == "server"]
    assert [check["status"] for check in found] == ["ok", "failed"]
    assert all(f"the proxy {proxy.address} (from https_proxy)" in c["detail"] for c in found)
    assert "403" in found[1]["detail"]
    assert f"add {NAME} to no_proxy" in found[1]["fix"]


def test_both_ends_notice_a_link_that_falls_silent(proxy, distant, monkeypatch):
    """At a tenth of the real times. The proxy's kernel still answers, so only pings can tell."""
    quicker = [(name, n // 10 if name.endswith("_ms") else n) for name, n in codec.KEEPALIVE]
    monkeypatch.setattr(codec, "KEEPALIVE", quicker)
    site = distant.out / "site-01"
    with (
        GrpcGrid(distant.out / "server", distant.plan) as grid,
        dial.channel(SiteSettings.of(site), Credentials.read(site)) as link,
    ):
        frames, stream = join(link)
        until(grid.get_node_ids)
        proxy.flowing.clear()
        cut = time.monotonic()
        with pytest.raises(grpc.RpcError):
            next(stream)
        until(lambda: not grid.get_node_ids())
        frames.put(None)
    # It takes 2 s. A setting that is missing leaves gRPC's own minute.
    assert time.monotonic() - cut < 40
