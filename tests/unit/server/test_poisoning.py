import numpy as np
import pytest

from tests.scripted import SIZE, WRONG_WAY, Site, accuracy, plan_of
from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_server.aggregation.screening import Screening, Tallies
from upstander_server.aggregation.sizes import believed
from upstander_server.lifecycle.checkpoint import Checkpoint

STARTER = accuracy(np.zeros(SIZE))


def honest(*sizes):
    return [Site(size, seed) for seed, size in enumerate(sizes, 1)]


def claiming(rows):
    return lambda counts, task: [rows / 2] * 2


def fixed(update, task):
    return 1000 * WRONG_WAY


def disguised(update, task):
    """Fresh in each round, and no longer than an honest update."""
    return 0.6 * update + 0.75 * np.linalg.norm(update) * WRONG_WAY


@pytest.mark.parametrize("mode", ["local", "off"])
def test_one_site_of_three_with_ten_million_rows_and_a_fixed_vector_changes_nothing(scripted, mode):
    fair, poisoned, sites = scripted(3, mode), scripted(3, mode), honest(300, 300)
    fair.train(alone := honest(300, 300))
    lines = poisoned.train([*sites, Site(300, JOIN=claiming(1e7), TRAIN=fixed)])
    assert [line["excluded"] for line in lines[:2]] == [[], ["site-03"]]
    assert all("site-03" not in line["selected"] for line in lines[2:])
    assert sites[0].tasks[0].step_size < 1.6 * alone[0].tasks[0].step_size
    assert accuracy(poisoned.model()) > accuracy(fair.model()) - 0.01 > STARTER
    assert "Excluded because" in poisoned.state.text and not poisoned.state.well


@pytest.mark.parametrize(
    ("lies", "finding"),
    [
        ({"JOIN": claiming(10_000), "TRAIN": lambda u, task: 0.1 * WRONG_WAY}, "repeats"),
        ({"TRAIN": disguised}, "pulls"),
        ({"TRAIN": lambda u, task: disguised(u, task) if task.round > 4 else u}, "pulls"),
        ({"JOIN": claiming(1e7)}, "too long"),
    ],
)
def test_one_liar_in_ten_is_found_and_costs_under_a_point(scripted, lies, finding):
    fair, poisoned = scripted(10), scripted(10)
    fair.train(honest(*[300] * 9))
    poisoned.train([*honest(*[300] * 9), Site(300, 10, **lies)])
    assert [*Checkpoint.read(poisoned.folder).progress.joined.excluded.values()] == [finding]
    assert accuracy(poisoned.model()) > accuracy(fair.model()) - 0.01 > STARTER + 0.05


@pytest.mark.parametrize("mode", ["local", "off"])
def test_honest_sites_count_in_full_however_unequal_or_lopsided(scripted, mode):
    server = scripted(6, mode)
    lines = server.train([*honest(4000, 100, 1, 0), Site(100, 5, 1.0), Site(300, 6, 0.0)])
    assert not any(line["excluded"] or line["shortened"] or line["dropped"] for line in lines)
    assert server.state.well
    assert accuracy(server.model()) > 0.87


def test_a_claim_counts_unless_it_is_out_of_all_proportion():
    plan, usual = plan_of(20, "off"), dict.fromkeys(range(18), 300.0)
    assert believed(plan, {1: 14_000, 2: 300, 3: 0}) == {1: 14_000, 2: 300, 3: 0}
    assert believed(plan, {1: 1e7, 2: 300, 3: 500}) == {1: 400, 2: 300, 3: 500}
    assert set(believed(plan, usual | {18: 1e7, 19: 1e7}).values()) == {300}
    assert believed(plan, {1: 1e7}) == {1: 1e7}


def test_a_site_whose_noised_count_is_zero_still_moves_the_model(scripted):
    models = []
    for update in (0, 0.5):
        small = Site(5, JOIN=claiming(-10), TRAIN=lambda u, task, by=update: by * WRONG_WAY)
        (server := scripted(2, rounds=1)).train([*honest(300), small])
        models.append(server.model())
    assert models[1][0] - models[0][0] == pytest.approx(0.5 * 21 / 321, rel=0.2)


def test_folded_sums_still_show_a_pull_and_a_checkpoint_keeps_them():
    dice, size, tallies = np.random.default_rng(0), 3000, Tallies(seed=1)
    screening = Screening(tallies, size, sites=2000)
    for _ in range(20):
        screening = Screening(tallies, size, 2000, screening.sums)
        for node, pull in enumerate((0.2, 0.2, 1)):
            update = (pull + 3 * dice.normal(size=size)) / size**0.5
            screening.note(node, update.astype("f"), 1, noised=True, too_long=False)
    assert screening.sums.shape[1] == 1000
    assert screening.pull(2)[0] == pytest.approx(1, abs=0.15)
    assert screening.findings(dict.fromkeys(range(3), 300)) == {2: "pulls"}


@pytest.mark.parametrize("own_bound", [False, True])
def test_a_robust_aggregator_leaves_out_only_what_no_honest_site_could_send(scripted, own_bound):
    server = scripted(5, aggregator="median", rounds=1, max_update_norm=own_bound * 1000 or None)
    (line,) = server.train([*honest(50, 50, 50, 50), Site(50, TRAIN=lambda u, task: -1e6 * u)])
    expected = ({}, ["site-05"]) if own_bound else ({"site-05": "out of range"}, [])
    assert (line["reasons"], line["shortened"]) == expected


def test_under_shared_noise_a_claim_sets_no_step_and_an_impossible_sum_is_left_out(scripted):
    fair, boasting, poisoned = (scripted(3, "distributed", rounds=3) for _ in range(3))
    fair.train(honest(300, 300, 300))
    boasting.train([*honest(300, 300), Site(300, 3, JOIN=claiming(1e7))])
    assert np.linalg.norm(boasting.model() - fair.model()) < 0.1 * np.linalg.norm(fair.model())
    with pytest.raises(UpstanderError, match="there is no model"):
        poisoned.train([*honest(300, 300), Site(300, JOIN=claiming(1e7), TRAIN=fixed)])
    assert poisoned.state.name == "failed"


def ruinous(kind):
    if kind == "secure sums":
        liar = Site(100, TRAIN=lambda total, task: -40 * WRONG_WAY)
        return {"mode": "distributed", "rounds": 6}, [*honest(100, 100), liar]
    sites = [*honest(300, 300), Site(5000, flipped=True)]
    if kind == "public":
        return {}, [*sites, Site(400, 9, public=True)]
    poisoned = {"TRAIN": lambda update, task: -update}
    return {"evaluation": {"holdout": 0.2}}, [Site(900, seed, **poisoned) for seed in (1, 2, 3)]


@pytest.mark.parametrize("evidence", ["secure sums", "public", "held-out"])
def test_a_ruined_model_is_not_put_in_use_and_the_next_run_starts_afresh(scripted, evidence):
    settings, sites = ruinous(evidence)
    (server := scripted(3, **settings)).train(sites)
    assert accuracy(server.model()) < 0.4
    assert (server.state.name, evidence in server.state.detail) == ("rejected", True)
    assert not (server.folder / "model").exists()
    report = (server.folder / "report.html").read_text()
    assert "Finished" not in report and "It was not worth it" in report

    server.train(honest(900, 900, 900), new_run=True)
    assert (server.plan.resolved.parent, server.state.name) == (None, "finished")
    assert versions.in_use(server.folder).number == 2
    assert accuracy(server.model()) > STARTER


def test_one_sites_false_score_cannot_outvote_the_others(scripted):
    server = scripted(3, evaluation={"holdout": 0.2})
    lines = server.train([*honest(2000, 2000), Site(100, SCORE=lambda counts, task: [0, 1e9])])
    assert lines[-1]["accuracy"]["value"] > 0.7
    assert server.state.name == "finished"
