"""A device that fails stops the client. A message that fails does not."""

import pytest
import torch

from tests.tiny import messages
from upstander_client.training.shard import Shard
from upstander_common.errors import Reason
from upstander_common.wire.messages import Ask

OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory")
ROWS = messages(12)


@pytest.fixture
def fed(federation):
    return federation("training.adapters.sample_rate=1")


def fail(monkeypatch, error, when=lambda texts: True):
    """Every gradient of either phase passes through here."""
    deciding = Shard.deciding_windows

    def failing(shard, examples):
        if when([shard.examples[number].text for number in examples]):
            raise error
        return deciding(shard, examples)

    monkeypatch.setattr(Shard, "deciding_windows", failing)


@pytest.mark.parametrize("error", [OUT_OF_MEMORY, RuntimeError("device-side assert")])
@pytest.mark.parametrize("joined", [False, True])
def test_nothing_is_booked_on_a_device_that_has_failed(fed, monkeypatch, error, joined):
    with fed.site(ROWS) as ask:
        if joined:
            ask(Ask.JOIN)
        fail(monkeypatch, error)
        assert ask(Ask.TRAIN, phase="adapters") is Reason.FAILED
        assert "the training device" in str(ask.app.fatal)
    assert len(fed.privacy()["events"]) == joined


def test_a_device_that_fails_in_the_middle_of_a_step_sends_no_noise(fed, monkeypatch):
    fail(monkeypatch, OUT_OF_MEMORY, lambda texts: ROWS[5][0] in texts)
    with fed.site(ROWS) as ask:
        assert ask(Ask.TRAIN) is Reason.FAILED
        assert "ran out of memory" in str(ask.app.fatal)


@pytest.mark.parametrize("phase", ["heads", "adapters"])
def test_a_message_that_cannot_be_computed_changes_nothing_that_the_server_sees(
    federation, monkeypatch, phase
):
    fed = federation("privacy.mode=off", "training.adapters.sample_rate=1")
    fail(monkeypatch, ValueError(), lambda texts: ROWS[0][0] in texts)
    with fed.site(ROWS) as more, fed.site(ROWS[1:], "site-02") as fewer:
        sums = [ask(Ask.TRAIN, phase=phase) * ask(Ask.JOIN).sum() for ask in (more, fewer)]
        assert more.app.fatal is None
    assert sums[0].any()
    assert sums[0] == pytest.approx(sums[1], abs=1e-5)
