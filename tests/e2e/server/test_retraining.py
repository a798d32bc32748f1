import json

import numpy as np
import pytest

from tests.harness import in_background, oracle_epsilon, until
from tests.tiny import messages
from upstander_client.transport.dial import wait_for_new_run
from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import ResolvedPlan
from upstander_common.wire.messages import Ask, read_task, read_vector
from upstander_server.app import serve

ROWS = messages(400)
SHARDS = {"site-01": ROWS[:100], "site-02": ROWS[100:200], "site-03": ROWS[200:300]}
SWAPPED = {
    name: [(text, "none" if label == "rude" else "rude") for text, label in rows]
    for name, rows in SHARDS.items()
}
FEW = {name: rows[:40] for name, rows in SHARDS.items()}
PUBLIC = {"public-site": ROWS[300:]}


def in_use(folder):
    return versions.in_use(folder).number


def test_models_are_versioned_a_worse_one_is_not_promoted_and_a_site_can_roll_back(
    federation, lean, cli
):
    fed = federation(*lean, "privacy.mode=off", "federation.rounds=6", public_site=True)
    server, site, starts = fed.out / "server", fed.out / "site-01", []

    def watching(message, context, answer):
        if message.metadata.message_type == Ask.TRAIN and read_task(message.content).round == 1:
            starts.append(read_vector(message.content["vector"], fed.layout.size))
        return answer(message, context)

    fed.run(SHARDS | PUBLIC)
    first, temperature = fed.model(), versions.in_use(server).record.temperature
    fed.run(SWAPPED | PUBLIC, {"site-01": [watching]}, new_run=True)
    first[: fed.layout.trained("heads")] *= temperature
    assert starts[0] == pytest.approx(first)
    assert (in_use(server), in_use(site)) == (1, 1)
    assert len(fed.run(SHARDS | PUBLIC, new_run=True)) == 6
    assert (in_use(server), in_use(site)) == (3, 3)
    assert len((server / "models" / "0002" / "rounds.jsonl").read_text().splitlines()) == 6

    listed = json.loads(cli("models", site, "--roll-back", "--json")[1])
    assert [(m["promoted"], m["in_use"]) for m in listed] == [(1, 1), (0, 0), (1, 0)]
    assert np.array_equal(load_model(site / "model")[1], load_model(server / "models" / "0001")[1])
    versions.keep(site, *load_model(server / "model"), promote=True)
    assert in_use(site) == 1, "the same model, sent again, undid the rollback"
    assert "no earlier model" in cli("models", site, "--roll-back")[2]
    assert "has no model 9" in cli("models", site, "--use", 9)[2]
    assert "in use, pinned" in cli("models", site, "--use", listed[1]["id"])[1].splitlines()[3]


def test_a_new_run_stays_within_what_the_ledgers_have_left(federation, lean):
    fed = federation(*lean)
    for name in fed.names:
        fed.set_policy(name, epsilon=1.2)
    fed.run(FEW)
    with pytest.raises(UpstanderError, match="spent their budget"):
        fed.run(FEW, new_run=True)
    assert fed.privacy()["epsilon"] <= 1
    assert in_use(fed.out / "server") == 1


def test_a_new_run_takes_changes_and_a_model_that_builds_on_no_privacy_says_so(
    federation, members, cli
):
    fed = federation("privacy.mode=off", "federation.rounds=2", f"model.members={members[0]}")
    folder = fed.out / "server"
    fed.run(FEW)
    for options, problem in {
        ("--set=federation.rounds=3",): "give --new-run as well",
        ("--new-run", "--set=model.rank=2"): "model.rank cannot change",
        ("--new-run", "--set=training.adapters.share_of_rounds=0"): "has adapters",
    }.items():
        assert problem in cli("server", folder, *options)[2]
    assert ResolvedPlan.read(folder / "plan.toml") == fed.plan
    fresh = messages(600, seed=5)
    changes, old = ("--set=privacy.mode=local", "--set=federation.rounds=3"), fed.plan
    server = in_background(cli, "server", folder, "--new-run", "--json-logs", *changes)
    # The sites share this process's log, so they start once it is JSON.
    until(lambda: server.done() or ResolvedPlan.read(folder / "plan.toml") != old)
    fed.start_clients([fresh[n::3] for n in range(3)], patience=60)
    status, _, log = server.result(240)
    fed.wait_for_clients()
    rounds = [line for line in map(json.loads, log.splitlines()) if "selected" in line]
    assert (status, [line["round"] for line in rounds]) == (0, [1, 2, 3])
    assert "No privacy guarantee: it builds on run" in (folder / "model" / "README.md").read_text()


def test_a_site_that_stays_wakes_for_the_next_run_only(federation, lean, monkeypatch):
    monkeypatch.setattr("upstander_client.transport.dial._POLL_SECONDS", 0.1)
    fed = federation(*lean, "privacy.mode=off", "federation.clients=1", "federation.rounds=1")
    fed.run([ROWS[:50]])
    waiting = in_background(wait_for_new_run, fed.out / "site-01")
    with pytest.raises(TimeoutError):
        waiting.result(0.5)
    server = in_background(serve, fed.out / "server", True)
    waiting.result(30)
    fed.client("site-01", ROWS[:80])
    server.result(30)
    assert len(versions.versions(fed.out / "site-01")) == 2


def test_scoring_the_last_model_too_stays_within_the_same_epsilon(federation, lean):
    fed = federation(*lean, "evaluation.holdout=0.3", "federation.rounds=2", "federation.clients=1")
    for new_run in (False, True):
        fed.run([ROWS[:300]], new_run=new_run)
    spent = fed.privacy()
    assert [item["kind"] for item in spent["sent"]].count("held-out score") == 3
    assert all(oracle_epsilon(run["events"], 1e-5) <= run["epsilon"] <= 1 for run in spent["runs"])
    card = (fed.out / "server" / "models" / "0002" / "README.md").read_text()
    assert "Over all 2 runs" in card
    assert "at most ε = 1.99" in card
