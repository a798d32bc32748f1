import pytest

from tests.harness import oracle_epsilon
from upstander.provision.draft import Draft
from upstander_client.privacy import accountant
from upstander_client.privacy.statement import forecast
from upstander_common.plan.events import Event


def cost(*overrides):
    return forecast(Draft.load(overrides=overrides).plan())


@pytest.mark.parametrize(
    "events",
    [
        [Event(1.5, 0.04, 2250)],
        [Event(26, 1, 1), Event(25, 1, 40), Event(3.7, 0.1, 10)],
        [Event(300, 1, 50)],
        [Event(0.8, 0.5, 3)],
    ],
)
def test_epsilon_agrees_with_dp_accounting(events):
    ours, theirs = accountant.epsilon(events, 1e-5), oracle_epsilon(map(vars, events), 1e-5)
    assert theirs * 0.9999 <= ours <= theirs * 1.01


def test_renyi_accounting_gives_the_known_value():
    events = [Event(1.5, 0.04, 2250)]
    orders = [1 + n / 10 for n in range(10, 60)]
    bounds = [accountant.renyi_to_epsilon(accountant.renyi(events, a), a, 1e-5) for a in orders]
    assert min(bounds) == pytest.approx(7.3291, abs=1e-3)


@pytest.mark.parametrize(
    ("target", "setting"),
    [
        (0.1, "privacy.mode=distributed"),
        (1, "privacy.mode=local"),
        (8, "federation.strategy=fedavg"),
    ],
)
def test_the_solved_noise_spends_the_budget_and_no_more(target, setting):
    result = cost(f"privacy.epsilon={target}", setting)
    oracle = oracle_epsilon(result["events"], 1e-5, interval=target / 1000)
    assert 0.98 * target <= oracle <= result["epsilon"] <= target


def test_a_release_without_noise_has_no_epsilon():
    assert accountant.epsilon([Event(5, 1, 1), Event(0, 1, 1)], 1e-5) is None
    assert cost("privacy.mode=off")["epsilon"] is None


def test_very_little_noise_gives_a_large_epsilon_and_no_crash():
    assert cost("privacy.noise_multiplier=0.05")["epsilon"] > 1000


def test_the_main_papers_settings_cost_about_eight():
    result = cost(
        *("privacy.noise_multiplier=1.2", "federation.strategy=fedavg", "federation.rounds=90"),
        *("training.heads.sample_rate=0.0202", "training.heads.local_steps=148"),
        "training.adapters.share_of_rounds=0",
    )
    assert result["rounds_per_site"] == 45
    assert result["epsilon"] == pytest.approx(8.1, abs=0.1)


def test_a_broken_secure_sum_leaves_only_one_share_of_the_noise():
    result = cost("privacy.mode=distributed", "privacy.colluders=2", "federation.threshold=7")
    count, *steps = result["events"]
    alone = [event | {"noise_multiplier": event["noise_multiplier"] / 5**0.5} for event in steps]
    expected = oracle_epsilon([count, *alone], 1e-5)
    assert result["epsilon_if_sum_broken"] == pytest.approx(expected, rel=0.01)


def test_a_few_small_adapter_batches_do_not_take_the_heads_budget():
    small = ("privacy.epsilon=8", "federation.participation=1")
    mixed = cost(*small, "federation.rounds=40")
    alone = cost(*small, "federation.rounds=36", "training.adapters.share_of_rounds=0")
    assert mixed["noise"]["heads"] < 1.1 * alone["noise"]["heads"]


@pytest.mark.parametrize(("sites", "exposed"), [(2, 1.47), (4, 1.25), (10, 1.09)])
def test_a_peer_who_knows_its_own_noise_is_counted_by_default(sites, exposed):
    shared = (
        "privacy.mode=distributed",
        f"federation.clients={sites}",
        "federation.participation=1",
        "model.public_basis=false",
    )
    new, old = cost(*shared), cost(*shared, "privacy.curious_peers=0")
    assert new["epsilon_against_server"] < 0.95 < new["epsilon_against_peer"] == new["epsilon"] <= 1
    assert old["epsilon_against_server"] == old["epsilon"] <= 1
    assert old["epsilon_against_peer"] == pytest.approx(exposed, abs=0.03)
