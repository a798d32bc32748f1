import itertools

import pytest

from tests.scripted import Scripted, plan_of


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A server with a folder of its own: scripted(3, "off", rounds=2).train(sites)."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    numbers = itertools.count()
    return lambda *a, **k: Scripted(tmp_path / str(next(numbers)) / "server", plan_of(*a, **k))
