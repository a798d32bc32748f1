"""The path that a GPU takes, run on the processor."""

import numpy as np
import pytest
import torch

from tests.tiny import examples, messages
from upstander.provision.draft import Draft
from upstander.provision.resolve import resolve
from upstander_client.privacy.clip import clipped_sum
from upstander_client.protocol.probe import DeviceError, Probe
from upstander_client.recipes import compile_recipe
from upstander_detector.torch.batches import in_fixed_shapes

ROWS = [*messages(30), ("you idiot " * 12, "rude")]


@pytest.fixture(scope="module", params=["ranked", "plain"])
def recipes(request, ranked_starters, members):
    """The usual one, and the one in fixed shapes."""
    chosen = ranked_starters if request.param == "ranked" else members
    settings = f"model.members={chosen}", "model.labels=none,rude", "federation.rounds=4"
    plan = resolve(Draft.load(overrides=settings).plan())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("upstander_detector.torch.encoder.needs_fixed_shapes", lambda _: True)
        fixed = compile_recipe(plan)
    return compile_recipe(plan), fixed


def loaded(recipe, rows):
    shard, size = recipe.shard(examples(rows)), recipe.ensemble.layout.size
    recipe.ensemble.load(np.random.default_rng(0).normal(0, 0.5, size).astype("f"))
    return shard


def total(recipe, rows, phase, batch=None):
    query = recipe.gradients[phase].query(loaded(recipe, rows))
    return clipped_sum(query, np.arange(len(query.units)) if batch is None else batch, 1e9)


def test_a_messages_batch_has_a_shape_that_no_other_message_changes():
    alone = [len(places) for places, _ in in_fixed_shapes([[20, 40]])]
    batches = list(in_fixed_shapes([[20, 40]] * 70 + [[3, 3], [200, 200]]))
    assert [len(places) for places, _ in batches if 0 in places or 69 in places] == alone * 2
    assert sorted(place for places, count in batches for place in places[:count]) == [*range(72)]


@pytest.mark.parametrize("phase", ["heads", "adapters"])
def test_a_batch_gives_the_gradients_that_single_messages_give(recipes, phase):
    rows = [(*row, f"author {min(n, 25)}") for n, row in enumerate(ROWS)]
    usual, fixed = (total(recipe, rows, phase) for recipe in recipes)
    assert np.linalg.norm(fixed - usual) < 0.01 * np.linalg.norm(usual)


@pytest.mark.parametrize("phase", ["heads", "adapters"])
def test_a_gradient_has_the_same_bits_whatever_else_is_at_the_site(recipes, phase):
    alone = total(recipes[1], ROWS[:1], phase)
    assert np.array_equal(alone, total(recipes[1], ROWS, phase, np.arange(1)))
    query = recipes[1].gradients[phase].query(loaded(recipes[1], ROWS))
    found = next(c for c in query.contributions(np.arange(len(ROWS))) if 0 in c.units)
    row = np.concatenate([np.outer(left[0], right[0]).ravel() for left, right in found.parts])
    assert row == pytest.approx(alone, rel=1e-12, abs=1e-15)


def test_a_step_takes_one_pass_and_one_copy_for_each_batch(recipes, monkeypatch):
    recipe, counts = recipes[1], {"forward": 0, "backward": 0, "copies": 0}
    query = recipe.gradients["adapters"].query(loaded(recipe, ROWS[:30]))

    def counting(name, function):
        def counted(*given, **named):
            counts[name] += 1
            return function(*given, **named)

        return counted

    network = recipe.ensemble.members[0].encoder.network
    monkeypatch.setattr(network, "forward", counting("forward", network.forward))
    monkeypatch.setattr(torch.autograd, "grad", counting("backward", torch.autograd.grad))
    monkeypatch.setattr(torch.Tensor, "cpu", counting("copies", torch.Tensor.cpu))
    clipped_sum(query, np.arange(30), 1.0)
    assert counts == {"forward": 1, "backward": 1, "copies": 1}


def test_a_verdict_in_bfloat16_does_not_depend_on_its_batch(recipes, monkeypatch):
    ensemble, texts = recipes[1].ensemble, [text for text, _ in ROWS]
    monkeypatch.setattr("upstander_detector.torch.device.has_bfloat16", lambda _: False)
    exact = ensemble.pooled(texts)[0]
    monkeypatch.setattr("upstander_detector.torch.device.has_bfloat16", lambda _: True)
    together = ensemble.pooled(texts)[0]
    assert 0 < (together - exact).norm() < 0.02 * exact.norm()
    assert torch.equal(together[::10], torch.cat([ensemble.pooled([t])[0] for t in texts[::10]]))


def test_a_device_that_runs_out_of_memory_stops_the_step(recipes, monkeypatch):
    recipe = recipes[1]
    probe, query = Probe(recipe), recipe.gradients["adapters"].query(loaded(recipe, ROWS))

    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(recipe.ensemble.members[0].encoder.network, "forward", full)
    with pytest.raises(DeviceError, match="ran out of memory"):
        clipped_sum(query, np.arange(9), 1.0, lambda error: probe.blame("adapters", error))
