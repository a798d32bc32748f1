import logging
import time
from types import SimpleNamespace

import pytest

from tests.compat.release import STORED
from upstander.sites.job import Job


@pytest.fixture
def stored(monkeypatch):
    """The release's files, with their tiny members in place of the hub's cache."""
    for name, value in (("HF_HUB_CACHE", str(STORED / "hub")), ("HF_HUB_OFFLINE", "1")):
        monkeypatch.setenv(name, value)
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setenv("UPSTANDER_PRECISION", "float32")
    return STORED


@pytest.fixture(autouse=True)
def promptly(monkeypatch):
    """A client holds no reply to its deadline, and the job that follows needs no new process."""
    log, clock = logging.getLogger("upstander.data"), SimpleNamespace(**vars(time))
    level, clock.sleep = log.level, lambda _: None

    def start(job, run, gently):
        return SimpleNamespace(wait=lambda: job.work(run, gently))

    monkeypatch.setattr("upstander_client.privacy.timing.time", clock)
    monkeypatch.setattr(Job, "start", start)
    yield
    log.setLevel(level)
