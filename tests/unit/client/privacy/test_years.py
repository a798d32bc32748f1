"""The forecast, runs that spend on new messages only, and the ε of a person's messages together."""

import json

import numpy as np
import pytest

from tests.harness import edited
from tests.tiny import messages
from upstander.sites.opening import open_for_run
from upstander_client.privacy.group import Exposure, epsilon_of, exposure
from upstander_client.privacy.randomness import Randomness
from upstander_common.errors import Reason
from upstander_common.plan.events import Event
from upstander_common.wire.messages import Ask

SHORT = ("training.adapters.share_of_rounds=0", "federation.rounds=1")
ROWS = messages(120)


def spend(fed, rows, number, min_new=0, train=True):
    plan = edited(fed.plan, resolved={"run": f"{number:016x}", "min_new": min_new})
    with fed.site(rows) as ask:
        counts = ask(Ask.JOIN, plan)
        if train:
            ask(Ask.TRAIN, plan)
    return counts if isinstance(counts, Reason) else counts.sum()


def test_each_forecast_comes_true_until_the_lifetime_is_spent(federation, cli, caplog):
    fed, forecasts = federation(*SHORT), []
    caplog.set_level("INFO", "upstander.site-01")

    def forecast(setting):
        return json.loads(cli("privacy", fed.out / "site-01", "--set", setting, "--json")[1])

    for number in range(7):
        forecasts.append(forecast("privacy.epsilon=1")["forecast"])
        spend(fed, ROWS[:10], number)
        assert fed.privacy()["epsilon"] == pytest.approx(forecasts[-1]["epsilon"])
        assert forecasts[-1]["words"] in caplog.text
    assert [f["runs_left"] for f in forecasts] == [5, 4, 3, 2, 1, 0, 0]
    assert [f["sitting_out"] for f in forecasts] == [0] * 6 + [10]
    assert {(f["runs_for_new"], f["refusal"]) for f in forecasts} == {(6, None)}
    assert "run_epsilon" in forecast("privacy.epsilon=2")["forecast"]["refusal"]
    assert forecast("privacy.mode=off")["forecast"]["epsilon"] is None


def test_a_scheduled_run_spends_on_what_no_run_has_used(federation):
    fed = federation(*SHORT, "privacy.epsilon=30")
    fed.set_policy(epsilon=300)
    spend(fed, ROWS[:40], 1)
    once = fed.privacy()["epsilon"]
    assert spend(fed, ROWS[:70], 2, min_new=1, train=False) == pytest.approx(30, abs=12)
    assert spend(fed, ROWS, 3, min_new=1) == pytest.approx(80, abs=12), "a count used them up"
    twice = fed.privacy()["epsilon"]
    spend(fed, ROWS, 4, min_new=1)
    assert once <= twice == fed.privacy()["epsilon"]
    assert spend(fed, ROWS, 5) == pytest.approx(120, abs=12)


@pytest.mark.parametrize(
    ("new", "noise", "joins"), [(0, 2.6, True), (0, 2.4, False), (1, 2.4, False), (60, -1, False)]
)
def test_the_noised_count_alone_decides_whether_a_site_has_anything_new(
    federation, monkeypatch, new, noise, joins
):
    """`noise` is in standard deviations of the total. Either way, the count is all that is paid."""
    fed = federation(*SHORT)
    spend(fed, ROWS[:20], 1)
    monkeypatch.setattr(Randomness, "normal", lambda _, size: np.full(size, noise / size**0.5))
    answer = spend(fed, ROWS[: 20 + new], 2, min_new=1, train=False)
    assert (answer is not Reason.NOTHING_NEW) == joins
    (event,) = fed.privacy()["runs"][-1]["events"]
    assert event["noise_multiplier"] == fed.plan.resolved.noise.count


def test_a_persons_epsilon_counts_their_rows_that_have_left_the_file(federation):
    fed, texts = federation(*SHORT), [text for text, _ in ROWS]

    def of(*names, units=(), present=()):
        with open_for_run(fed.out / "site-01", None) as site:
            return exposure(site.ledger, site.policy, units, names, present)

    spend(fed, [(*row, "Zoë" if n < 3 else "Al") for n, row in enumerate(ROWS[:9])], 1)
    gone, there = of("zoë"), of(units=texts[:3])
    assert gone == there
    assert (gone.units, gone.epsilon > fed.privacy()["epsilon"]) == (3, True)
    assert of("nobody").epsilon == 0
    spend(fed, [(*row, "") for row in ROWS[9:13]], 2)
    assert of("zoë", present=texts[9:13]) == gone
    assert of("nobody", present=texts[9:12]) == Exposure(None, 0, 1)


@pytest.mark.parametrize(("rate", "size"), [(1, 3), (0.04, 2), (0.04, 5)])
def test_a_groups_epsilon_is_at_least_an_independent_accountants_and_near_it(rate, size):
    import dp_accounting as dp
    from scipy.stats import binom

    noise, steps, counts = (20 if rate == 1 else 2), 20, list(range(size + 1))
    chances = binom.pmf(counts, size, rate).tolist()
    step = dp.dp_event.MixtureOfGaussiansDpEvent(noise, counts, chances)
    step = dp.GaussianDpEvent(noise / size) if rate == 1 else step
    oracle = dp.pld.PLDAccountant(value_discretization_interval=5e-3).compose(step, steps)
    ours = epsilon_of([(Event(noise, rate, steps), size)], 1e-5)
    assert 1 <= ours / oracle.get_epsilon(1e-5) < 1.25
