import socket
import threading
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.harness import Federation
from tests.moderating import SETTINGS, folder, postgres_server, postgres_url, site  # noqa: F401
from tests.tiny import messages
from upstander import Detector
from upstander.sites.moderation import feedback_of
from upstander_moderation.http import service
from upstander_moderation.learning import Learning
from upstander_moderation.metrics import Metrics
from upstander_moderation.queue import selection
from upstander_moderation.scoring.live import LiveModel


@pytest.fixture(scope="session")
def model(tmp_path_factory, make_plan):
    """A tiny model that has learnt three labels. The word "ugly" stands for `gender`."""
    rows = [(text, "gender" if "ugly" in text else label) for text, label in messages(800)]
    plan = make_plan(*SETTINGS, "federation.rounds=20", seeded=True)
    trained = Federation(tmp_path_factory.mktemp("moderation") / "federation", plan)
    trained.run([rows[:400], rows[400:]])
    return trained.out / "site-01" / "model"


@pytest.fixture(scope="session")
def detector(model):
    return Detector.load(model)


@pytest.fixture(scope="package")
def running(model):
    metrics = Metrics()
    with closing(LiveModel(model, metrics, public=model)) as live:
        yield live, metrics


@pytest.fixture
def listen():
    """Run an application on a new loopback port, and return a client."""
    with ExitStack() as stack:

        def listen(app, port=0):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = service.server(app)
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            client = httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False)
            return stack.enter_context(client)

        yield listen


@pytest.fixture
def start(running, listen, tmp_path, monkeypatch):
    """The service, with the model's processes shared, and no message drawn for the sample."""
    live, metrics = running
    monkeypatch.setattr(selection, "_draw", lambda _: 0.999)

    def start(kept=tmp_path, **settings):
        listening = service.Listening(**settings)
        feedback = feedback_of(kept)
        learning = Learning(live, feedback)
        return listen(service.application(live, feedback, metrics, listening, learning))

    return start


@pytest.fixture
def http(start):
    return start()
