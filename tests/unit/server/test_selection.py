from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from upstander.provision.draft import Draft
from upstander_common.errors import Reason
from upstander_common.plan import PHASES
from upstander_server.aggregation.optimiser import Optimiser
from upstander_server.rounds.evaluation import Plateau, estimate
from upstander_server.rounds.selection import Selection

HUNDRED_ROUNDS = ("federation.rounds=100", "training.adapters.share_of_rounds=0.1")


@given(st.integers(1, 30), st.floats(0.05, 1), st.integers(1, 60))
def test_rounds_are_full_and_spread_evenly_up_to_the_cap(clients, participation, rounds):
    given = {"clients": clients, "participation": participation, "rounds": rounds}
    plan = Draft.load(overrides=[f"federation.{k}={v}" for k, v in given.items()]).plan()
    selection, overall = Selection(plan), Counter(dict.fromkeys(range(clients), 0))
    for phase in filter(plan.rounds, PHASES):
        chosen = [selection.choose(range(clients), phase) for _ in range(plan.rounds(phase))]
        assert {len(set(nodes)) for nodes in chosen} == {plan.sites_per_round}
        turns = Counter(node for nodes in chosen for node in nodes)
        assert max(turns.values()) == plan.cap(phase)
        overall.update(turns)
    assert max(overall.values()) - min(overall.values()) <= 1


def test_sites_that_stay_are_not_used_past_their_cap_when_others_leave():
    selection = Selection(Draft.load(overrides=HUNDRED_ROUNDS).plan())
    assert sum(len(selection.choose(range(5), "heads")) for _ in range(90)) == 5 * 45


def test_a_failed_sum_is_retried_only_while_there_is_budget_to_spare():
    settings = [*HUNDRED_ROUNDS, "privacy.mode=distributed", "federation.participation=0.5"]
    selection = Selection(Draft.load(overrides=settings).plan())
    assert [len(selection.retry(range(10), range(10), "heads")) for _ in range(3)] == [10, 10, 0]
    assert len(selection.retry(range(10), [], "heads")) == 10


def test_momentum_and_the_average_follow_their_formulas():
    optimiser = Optimiser(np.array([0, 5], np.float32), trained=1, momentum=0.5)
    for _ in range(2):
        optimiser.step(np.ones(1))
    assert optimiser.current.tolist() == [2.5, 5]
    assert optimiser.average == pytest.approx([0.2 * 1 + 0.8 * 2.5, 5])


def test_a_plateau_needs_patience_and_ignores_small_gains():
    plateau = Plateau()
    curve = (0.5, 0.505, 0.6, 0.605, 0.609)
    assert [plateau.reached(a, patience=2, min_gain=0.01) for a in curve] == [False] * 4 + [True]


def test_the_error_bar_covers_the_true_accuracy_nineteen_times_in_twenty():
    random, covered = np.random.default_rng(0), []
    for right in random.binomial(2000, 0.9, 3000):
        result = estimate(right + random.normal(0, 25), 2000 - right + random.normal(0, 25), 25, "")
        covered.append(abs(result.value - 0.9) <= result.margin)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
    assert estimate(30, 10, 25, "") is None


def test_a_site_that_is_often_late_rests_and_is_then_tried_again():
    settings = ["federation.clients=3", "federation.participation=1", "federation.min_on_time=0.6"]
    selection, turns = Selection(Draft.load(overrides=settings).plan()), []
    for number in range(1, 26):
        chosen = selection.choose([1, 2, 3], "heads")
        selection.record(chosen, {1: Reason.LATE, 2: Reason.NOT_FINITE} if number < 20 else {})
        assert {2, 3} <= set(chosen)
        turns += [number] * (1 in chosen)
    assert turns == [1, 2, 3, 14, 25]
