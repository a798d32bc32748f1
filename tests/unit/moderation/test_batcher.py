import threading
from types import SimpleNamespace

import pytest

from upstander_moderation import limits
from upstander_moderation.metrics import Metrics
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring.batcher import Batcher


@pytest.fixture
def held():
    """A batcher whose model is busy with a first message until `go` is set."""
    batches, busy, go = [], threading.Event(), threading.Event()

    def predict(texts):
        busy.set()
        go.wait()
        batches.append(texts)
        if "fatal" in texts:
            raise Refusal(503, "stopped")
        return [SimpleNamespace(label="none", action="allow", text=text) for text in texts]

    batcher = Batcher(predict, Metrics())
    batcher.submit(["first"])
    busy.wait()
    yield batcher, batches, go
    go.set()
    batcher.close()


def test_a_small_request_passes_a_large_one_which_keeps_its_order(held):
    batcher, batches, go = held
    texts = [str(number) for number in range(1000)]
    large, small = batcher.submit(texts), batcher.submit(["small"])
    go.set()
    assert [verdict.text for verdict in large.result(10)] == texts
    assert small.result(10)[0].text == "small"
    assert "small" in batches[1]


@pytest.mark.parametrize(
    "filling", [["a"] * limits.WAITING_MESSAGES, ["a" * limits.WAITING_CHARACTERS]]
)
def test_a_full_queue_refuses_at_once_and_then_recovers(held, filling):
    batcher, _, go = held
    waiting = batcher.submit(filling)
    with pytest.raises(Refusal) as refusal:
        batcher.submit(["one more"])
    assert (refusal.value.status_code, refusal.value.headers["Retry-After"]) == (429, "1")
    go.set()
    waiting.result(10)
    assert len(batcher.submit(filling).result(10)) == len(filling)


def test_a_failed_batch_frees_all_of_its_requests_room(held):
    batcher, batches, go = held
    failing = batcher.submit(["fatal"] + ["a"] * 5000)
    go.set()
    assert failing.exception(10).status_code == 503
    assert len(batches) == 2
    assert batcher.submit(["a"] * limits.WAITING_MESSAGES).result(10)
