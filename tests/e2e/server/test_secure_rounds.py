"""Secure sums and shared noise, over real gRPC."""

from functools import partial

import numpy as np
import pytest

from tests.harness import oracle_epsilon
from tests.tiny import messages
from upstander_common.errors import Reason
from upstander_common.plan.layout import update_bytes
from upstander_common.wire import codec
from upstander_common.wire.messages import Ask, read_task
from upstander_server.strategies.fedsgd import FedSGD

ROWS = messages(200)
SHARDS = [ROWS[n::5] for n in range(5)]
FIVE = ("federation.clients=5",)
SHARED = ("privacy.mode=distributed", *FIVE)
AVERAGED = ("privacy.mode=off", "federation.strategy=fedavg", "federation.rounds=2", *FIVE)


def leaving(stage, when=lambda task: True):
    def mod(message, context, answer):
        if message.metadata.message_type == stage and when(read_task(message.content)):
            return codec.error_reply(Reason.UNAVAILABLE, message)
        return answer(message, context)

    return [mod]


@pytest.fixture
def federation(federation, lean):
    return partial(federation, *lean)


def test_a_secure_run_equals_a_plain_one_though_sites_leave_before_and_after_masking(federation):
    plain, secure = federation(*AVERAGED), federation(*AVERAGED, "federation.secure_sum=true")
    plain.run(SHARDS, {"site-02": leaving(Ask.TRAIN)})
    lines = secure.run(SHARDS, {"site-02": leaving(Ask.MASK), "site-05": leaving(Ask.CONFIRM)})
    assert [line["dropped"] for line in lines] == [["site-02"]] * 2
    assert secure.model() == pytest.approx(plain.model(), abs=1e-3)
    assert lines[0]["largest_update_bytes"] <= update_bytes(secure.plan, secure.layout)


@pytest.mark.parametrize(
    ("setting", "known"), [("curious_peers=0", 0), ("colluders=0", 1), ("colluders=1", 1)]
)
def test_the_smallest_sum_carries_all_of_the_booked_noise(federation, monkeypatch, setting, known):
    fed = federation(
        *SHARED,
        "federation.rounds=2",
        "federation.threshold=4",
        f"privacy.{setting}",
        "model.labels=none," + ",".join("abcdefghijklmnopqrs"),
    )
    sums, convert = [], FedSGD.weighted_changes
    monkeypatch.setattr(
        FedSGD, "weighted_changes", lambda s, total: sums.append(total) or convert(s, total)
    )
    fed.run([[]] * 5, {"site-05": leaving(Ask.MASK)})
    result = fed.privacy()
    booked = result["events"][-1]["noise_multiplier"] * fed.plan.privacy.clip
    # Four sites are in each sum. What a colluder or a curious peer adds is known, and so is extra.
    assert np.std(sums) == pytest.approx(booked * (4 / (4 - known)) ** 0.5, rel=0.04)
    assert oracle_epsilon(result["events"], 1e-5) <= result["epsilon"] <= 1
    assert result["epsilon_if_sum_broken"] > 1.5
    assert len(fed.privacy("site-05")["events"]) == 1


def test_a_sum_below_the_threshold_is_retried_and_booked_again(federation):
    fed = federation(*SHARED, "federation.rounds=10")
    once = leaving(Ask.CONFIRM, lambda task: task.round in (3, 4) and task.attempt == 0)
    lines = fed.run(SHARDS, dict.fromkeys(fed.names[:3], once))
    assert [(line["attempts"], line["applied"]) for line in lines[2:5]] == [
        (2, True),
        (1, False),
        (1, True),
    ]
    assert fed.privacy()["events"][-1]["steps"] == 11
    assert 0.98 < fed.privacy()["epsilon"] <= 1
    kinds = [item["kind"] for item in fed.privacy("site-05")["sent"] if item["round"] == 4]
    assert "shares for unmasking" not in kinds


def test_a_retry_with_local_noise_costs_nothing(federation):
    fed = federation(*FIVE, "federation.secure_sum=true", "federation.rounds=2")
    lines = fed.run(
        SHARDS, dict.fromkeys(fed.names[:3], leaving(Ask.UNMASK, lambda t: t.attempt == 0))
    )
    assert [(line["attempts"], line["applied"]) for line in lines] == [(2, True)] * 2
    assert fed.privacy()["events"][-1]["steps"] == 2


def test_a_site_with_pinned_peers_stays_out_of_sums_with_strangers(federation):
    fed = federation(*SHARED, "federation.rounds=1")
    pins = (fed.out / "authority" / "fingerprints.txt").read_text().split()[1::2]
    fed.set_policy("site-01", peers=tuple(pins[1:4]))
    fed.set_policy("site-02", peers=tuple(pins))
    (line,) = fed.run(SHARDS)
    assert (line["reasons"], line["applied"]) == ({"site-01": "refused"}, True)
