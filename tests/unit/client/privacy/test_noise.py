import numpy as np
import pytest
from scipy import stats

from tests.tiny import messages
from upstander_client.privacy.noise import add_noise
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.sample import poisson
from upstander_common.wire.messages import Ask


def test_noise_is_gaussian():
    noise = add_noise(Randomness(bytes(32)), np.zeros(200_000), 3.0)
    within_a_step = np.random.default_rng(0).uniform(-0.5, 0.5, len(noise)) / 64
    assert stats.kstest(noise / 3 + within_a_step, "norm").pvalue > 0.01
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01


def test_batches_are_poisson_and_not_of_a_fixed_size():
    randomness = Randomness(bytes(32))
    sizes = [len(poisson(randomness, 100, 0.2)) for _ in range(3000)]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((20, 16), rel=0.08)


def test_two_sites_with_the_same_plan_and_data_send_different_noise(federation):
    fed = federation()
    with fed.site(messages(20)) as one, fed.site(messages(20), "site-02") as two:
        assert abs(np.corrcoef(one(Ask.TRAIN, round=1), two(Ask.TRAIN, round=1))[0, 1]) < 0.35


@pytest.mark.parametrize(
    ("strategy", "steps", "phase"),
    [("fedsgd", 1, "heads"), ("fedavg", 4, "heads"), ("fedavg", 4, "adapters")],
)
def test_the_noise_that_leaves_a_client_has_the_planned_deviation(
    federation, strategy, steps, phase
):
    fed = federation(
        *(f"federation.strategy={strategy}", "federation.rounds=60", "model.rank=16"),
        *("training.adapters.share_of_rounds=0.5", "training.adapters.local_steps=4"),
    )
    plan, rate = fed.plan, fed.plan.phase(phase).sample_rate
    with fed.site([]) as ask:  # With no data, every batch is empty and every step is noise alone.
        size = max(ask(Ask.JOIN).sum(), 3 * plan.resolved.noise.count * 2**0.5)
        sent = np.concatenate([ask(Ask.TRAIN, round=n, phase=phase) for n in range(30)])
    event = fed.privacy()["events"][-1]
    assert event == {
        "noise_multiplier": getattr(plan.resolved.noise, phase),
        "sample_rate": rate,
        "steps": 30 * steps,
    }
    planned = event["noise_multiplier"] * plan.privacy.clip / (rate * size * steps**0.5)
    assert sent.std() == pytest.approx(planned, rel=0.04)


def test_the_label_count_is_noised_as_booked(federation):
    labels = ["none", "rude", *(f"label{n}" for n in range(98))]
    fed = federation(f"model.labels={labels}", "federation.clients=8")
    counts = []
    for name in fed.names:
        with fed.site([], name) as ask:
            counts.append(ask(Ask.JOIN))
    assert np.std(counts) == pytest.approx(fed.privacy()["events"][0]["noise_multiplier"], rel=0.13)


def test_noised_values_lie_on_one_grid_whatever_the_data():
    noised = add_noise(Randomness(), np.random.default_rng(0).normal(size=10_000), 64.0)
    assert (noised == noised.round()).all()
    assert not np.signbit(noised[noised == 0]).any()
