"""Rounds, resuming and promotion, with scripted sites."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.scripted import SIZE, Site, accuracy, declining
from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats import versions
from upstander_common.wire.messages import SECURE_STAGES, Ask
from upstander_server.lifecycle.checkpoint import LATEST, PREVIOUS, Checkpoint


def sites(*sizes, **options):
    return [Site(size, seed, **options) for seed, size in enumerate(sizes, 1)]


def absent_in(*rounds):
    return declining(Reason.UNAVAILABLE, lambda task: task.round in rounds)


@pytest.mark.parametrize(
    ("reason", "lie"),
    [
        ("too large", lambda update, task: np.zeros(250_001)),
        ("misshapen", lambda update, task: update[:-1]),
        ("not finite", lambda update, task: np.append(update[1:], np.nan)),
        ("out of range", lambda update, task: update + 1e38),
    ],
)
def test_a_bad_update_is_left_out_and_the_round_completes(scripted, reason, lie):
    calm, server = (scripted(3, "off", rounds=1) for _ in range(2))
    calm.train([*sites(20, 30), Site(10, TRAIN=absent_in(1))])
    (line,) = server.train([*sites(20, 30), Site(10, TRAIN=lie)])
    assert (line["reasons"], line["applied"]) == ({"site-03": reason}, True)
    assert server.model() == pytest.approx(calm.model())


def test_an_answer_outside_the_rounds_is_held_to_the_same_budget(scripted):
    class Wordy(Site):
        def answer(self, ask, content):
            return super().answer(ask, content) | {"plan": content["plan"], "more": content["plan"]}

    server = scripted(1, "off", rounds=1, max_update_bytes=2000)
    (line,) = server.train([Site(20), Wordy(50, public=True)])
    assert (line["applied"], line["accuracy"]) == (True, None)


def test_a_round_below_its_quorum_changes_nothing(scripted):
    short, long = (scripted(3, "off", rounds=rounds) for rounds in (1, 2))
    short.train(sites(20, 30, 10))
    lines = long.train([*sites(20, 30, TRAIN=absent_in(2)), Site(10, 3)])
    assert [line["applied"] for line in lines] == [True, False]
    assert short.model()[:SIZE].any()
    assert long.model() == pytest.approx(short.model())


@pytest.mark.parametrize("mode", ["off", "local"])
def test_rounds_of_only_empty_and_tiny_shards_do_no_harm(scripted, mode):
    server = scripted(6, mode, participation=0.34, rounds=60)
    server.train([*sites(1500, 1500, 0, 0, 1), Site(20, abuse=1.0)])
    assert accuracy(server.model()) > 0.87


def test_a_phase_ends_when_the_sites_that_came_have_had_their_turns(scripted):
    lines = (server := scripted(3, "off", participation=0.34, rounds=15)).train(sites(20))
    assert [line["applied"] for line in lines] == [True] * 5
    assert server.state.name == "stopped_early"


def test_the_noised_accuracy_comes_once_and_its_interval_holds_the_truth(scripted):
    server = scripted(3, evaluation={"holdout": 0.3})
    *earlier, last = (line["accuracy"] for line in server.train(sites(2000, 2000, 2000)))
    assert not any(earlier)
    assert last["source"] == "held-out"
    assert abs(last["value"] - accuracy(server.model())) < 2 * last["margin"] < 0.05


@pytest.mark.parametrize("evidence", ["validation", "held-out"])
def test_a_model_that_is_worse_than_the_last_is_not_promoted(scripted, evidence):
    server = scripted(3, evaluation={"holdout": 0.3 * (evidence == "held-out")})
    public = [Site(2000, 9, public=True)] * (evidence == "validation")
    server.train([*sites(900, 900, 900), *public])

    def drifting(update, task):
        return update + task.step_size * 0.025 * np.eye(SIZE)[5] * (1 + task.round / 1e3)

    server.train([*sites(900, 900, 900, TRAIN=drifting), *public], new_run=True)
    assert [v.record.promoted for v in versions.versions(server.folder)] == [True, False]
    assert server.state.name == "rejected"
    assert f"its {evidence} accuracy is" in server.state.detail
    server.train([*sites(900, 900, 900), *public], new_run=True)
    assert server.plan.resolved.parent == versions.versions(server.folder)[0].id


@pytest.mark.parametrize("stage", SECURE_STAGES)
def test_a_site_is_in_a_secure_sum_once_it_has_sent_its_masked_update(scripted, stage):
    class Leaving(Site):
        def answer(self, ask, content):
            return super().answer(ask, content) if ask is not stage else absent(None, None)

    absent = declining(Reason.UNAVAILABLE)
    (line,) = scripted(4, "distributed", rounds=1).train([*sites(99, 99, 99), Leaving(99)])
    early = stage in (Ask.ADVERTISE, Ask.SHARE, Ask.MASK)
    assert (line["dropped"], line["applied"]) == (["site-04"] * early, True)


@pytest.fixture
def interrupted(scripted):
    """A server that crashed in round 4 of 10."""

    def crashing(update, task):
        return update if task.round < 4 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        (server := scripted(2, "off", rounds=10)).train(sites(40, 20, TRAIN=crashing))
    return server


def test_a_damaged_checkpoint_is_named_and_the_one_before_resumes(interrupted, scripted):
    folder, group = interrupted.folder, sites(40, 20)
    for site, size in zip(group, (40, 20), strict=True):
        site.size = size
    good = (folder / LATEST).read_bytes()
    flipped = good[:-500] + bytes([good[-500] ^ 1]) + good[-499:]
    for damaged in (b"", good[:100], good[:-1], flipped):
        (folder / LATEST).write_bytes(damaged)
        with pytest.raises(UpstanderError, match=f"{LATEST} is damaged.*{PREVIOUS}"):
            interrupted.train(group)
        assert (folder / LATEST).read_bytes() == damaged
    (folder / LATEST).unlink()
    (folder / PREVIOUS).rename(folder / "aside")
    with pytest.raises(UpstanderError, match="not run again"):
        interrupted.train(group)
    (folder / "aside").rename(folder / PREVIOUS)
    plan = (folder / "plan.toml").read_text()
    (folder / "plan.toml").write_text(plan.replace("quorum = 0.5", "quorum = 0.6"))
    with pytest.raises(UpstanderError, match="was changed after the run began"):
        interrupted.train(group)
    (folder / "plan.toml").write_text(plan)
    assert [line["round"] for line in interrupted.train(group)] == list(range(1, 11))
    (calm := scripted(2, "off", rounds=10)).train(sites(40, 20))
    assert interrupted.model() == pytest.approx(calm.model())
    kept, whole = (Checkpoint.read(server.folder).screening for server in (interrupted, calm))
    assert np.abs(kept.sums) == pytest.approx(np.abs(whole.sums))


def test_an_unfinished_run_can_be_ended_with_the_model_so_far(interrupted):
    assert len(interrupted.train(sites(40, 20), finish=True)) == 3
    assert interrupted.state.text.startswith("Stopped early. Training ended after round 3 of 10")
    assert "reached 2 sites" in interrupted.state.text


def test_the_server_waits_for_as_long_as_a_crowd_keeps_coming_in(scripted, monkeypatch):
    crowd, now = sites(*[20] * 6), [0]
    for site in crowd:
        site.present = False

    def sleep(_):
        """Five come, each just inside the limit after the last. The sixth never does."""
        now[0] += 1
        if now[0] % 9 == 0 and now[0] <= 45:
            crowd[now[0] // 9 - 1].present = True

    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=sleep)
    monkeypatch.setattr("upstander_server.rounds.roster.time", clock)
    (line,) = scripted(6, "off", rounds=1, start_timeout=10).train(crowd)
    assert len(line["selected"]) == 5
