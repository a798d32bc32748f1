"""The two apps on Flower's interfaces. `slow/` runs them on its real runtime."""

from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from tests.in_process import clients_on_threads
from tests.tiny import messages, write_rows
from upstander.sites import supernode
from upstander.sites.job import Job
from upstander_common.formats.model_folder import load_model
from upstander_server import app as server_app


class Link:
    """Flower's Grid, with each message handed straight to a SuperNode's app."""

    def __init__(self, configs):
        self.contexts = {n: Context(0, n, c, RecordDict(), {}) for n, c in enumerate(configs, 7)}
        self.lifetimes, self._replies = [], {}

    def get_node_ids(self):
        return list(self.contexts)

    def push_messages(self, pushed):
        (message,) = pushed
        self.lifetimes.append(message.metadata.ttl)
        key = message.metadata.__dict__["_message_id"] = f"id-{len(self.lifetimes)}"
        self._replies[key] = supernode.app(message, self.contexts[message.metadata.dst_node_id])
        return [key]

    def pull_messages(self, keys):
        return [self._replies.pop(key) for key in keys]


def test_each_node_is_known_as_its_site_and_a_message_outlives_the_longest_wait(
    federation, members, tmp_path, monkeypatch
):
    week = 7 * 86_400
    small = (f"model.members={members[0]}", "model.tuning=none", "federation.clients=2")
    fed = federation(*small, "federation.rounds=2", f"federation.deadline={week}")
    clients_on_threads(monkeypatch)
    jobs, start = [], Job.start
    monkeypatch.setattr(Job, "start", lambda *given: jobs.append(start(*given)))
    monkeypatch.setattr("upstander_server.transport.superlink._POLL_SECONDS", 0.01)
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    data = str(write_rows(tmp_path / "rows.csv", messages(60)))
    link = Link([{"site": str(fed.out / name), "data": data} for name in reversed(fed.names)])
    server_app.app(link, Context(0, 0, {}, RecordDict(), {"folder": str(fed.out / "server")}))
    assert [(line["selected"], line["dropped"]) for line in fed.rounds()] == [(fed.names, [])] * 2
    for job in jobs:
        job.wait()
    assert (load_model(fed.out / "site-02" / "model")[1] == fed.model()).all()
    assert min(link.lifetimes) > week
