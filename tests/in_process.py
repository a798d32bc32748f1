"""Stand-ins for child processes, each of which would spend seconds on importing torch."""

from functools import partialmethod
from types import SimpleNamespace

from tests.harness import in_background
from upstander.simulation.processes import Processes
from upstander.simulation.worker import host_clients
from upstander.sites.job import Job
from upstander_client.protocol.responder import Responder
from upstander_server.app import serve


class Threads(Processes):
    def start(self, rows_by_site, cache):
        self._parties = [in_background(serve, self._out / "server")]
        if rows_by_site:
            self._parties.append(
                in_background(host_clients, self._out, [*rows_by_site], cache, None)
            )

    def running(self):
        return len([party.result() for party in self._parties if party.done()]) < len(self._parties)


def simulate_on_threads(monkeypatch):
    monkeypatch.setattr("upstander.simulation.run.Processes", Threads)
    monkeypatch.setattr("upstander.simulation.worker.print", lambda *_, **__: None, raising=False)


def clients_on_threads(monkeypatch):
    """They hold back no reply either."""

    def start(job, run, gently=True):
        return SimpleNamespace(wait=lambda: job.work(run, gently=False))

    monkeypatch.setattr(Job, "start", start)
    monkeypatch.setattr(Responder, "__init__", partialmethod(Responder.__init__, hold=False))
