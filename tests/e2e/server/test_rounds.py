"""Whole runs over real gRPC, in which sites misbehave."""

import json
import shutil
import threading

import grpc
import numpy as np
import psutil
import pytest
from flwr.app import Message, RecordDict

from tests.harness import Federation, in_background, oracle_epsilon, until
from tests.tiny import examples, messages
from upstander import Detector
from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.folders import Credentials, SiteSettings
from upstander_common.wire import codec
from upstander_common.wire.messages import Ask, read_task, vector_record
from upstander_detector.torch.device import best_device
from upstander_server.app import serve
from upstander_server.monitoring.history import History
from upstander_server.monitoring.state import state_of
from upstander_server.transport.grid import GrpcGrid

ROWS = messages(400)
SHARDS = [ROWS[:100], ROWS[100:160], ROWS[160:300]]
FEW = [ROWS[:20], ROWS[20:32], ROWS[32:60]]
HELD = ROWS[300:]
OFF = "privacy.mode=off"
# A batch of a few rows would undo what the heads have learned.
WHOLE_BATCHES = "training.adapters.sample_rate=1"
DEADLINE = 1000
ONE_ROUND = (OFF, "federation.rounds=1", f"federation.deadline={DEADLINE}")
PATIENT = "federation.start_timeout=1000"


def accuracy(fed):
    verdicts = Detector.load(fed.out / "server" / "model").predict(text for text, _ in HELD)
    return np.mean([v.label == label for v, (_, label) in zip(verdicts, HELD, strict=True)])


def in_round(number, behaviour):
    def mod(message, context, answer):
        reply = answer(message, context)
        training = message.metadata.message_type == Ask.TRAIN
        return (
            behaviour(message, reply)
            if training and read_task(message.content).round == number
            else reply
        )

    return mod


def sending(change):
    def behaviour(message, reply):
        values = np.frombuffer(reply.content["vector"]["v"].data, "<f4")
        return Message(RecordDict({"vector": vector_record(change(values))}), reply_to=message)

    return behaviour


def unavailable(message, reply):
    return codec.error_reply(Reason.UNAVAILABLE, message)


BAD = {
    "too large": sending(lambda values: np.zeros(250_001)),
    "failed": lambda message, reply: 1 / 0,
    "too large, in pieces": sending(lambda values: np.zeros(2_000_000)),
}


@pytest.fixture(scope="module")
def without_site_02(tmp_path_factory, make_plan, lean):
    """The model after one round, from which a site has excused itself."""
    calm = Federation(tmp_path_factory.mktemp("calm"), make_plan(*lean, *ONE_ROUND))
    calm.run(FEW, {"site-02": [in_round(1, unavailable)]})
    return calm.model()


@pytest.fixture
def hanging(clock, monkeypatch):
    """A behaviour that never answers. Round 1's deadline passes once two other sites have."""
    over, send = threading.Event(), GrpcGrid.send_and_receive

    def first_two(replies):
        yield next(replies)
        yield next(replies)
        clock.skip(DEADLINE)
        yield from replies

    def timed(grid, requests, *, timeout):
        requests = list(requests)
        replies = send(grid, requests, timeout=timeout)
        training = [read_task(r.content) for r in requests if r.metadata.message_type == Ask.TRAIN]
        return first_two(replies) if training and training[0].round == 1 else replies

    monkeypatch.setattr(GrpcGrid, "send_and_receive", timed)
    yield lambda message, reply: over.wait() and reply
    over.set()


@pytest.fixture
def run_short(clock, caplog):
    """A run that waits for the sites that are missing, until its `start_timeout` passes."""
    caplog.set_level("INFO", "upstander")

    def run(fed, shards):
        running = in_background(fed.run, shards)
        until(lambda: caplog.text.count(" is ready (") == len(shards))
        assert fed.rounds() == []
        clock.skip(fed.plan.federation.start_timeout)
        return running.result(120)

    return run


@pytest.mark.parametrize("reason", [*BAD, "late"])
def test_a_bad_update_is_left_out_and_the_round_completes(
    federation, lean, without_site_02, reason, request
):
    fed, bad = federation(*lean, *ONE_ROUND), BAD.get(reason) or request.getfixturevalue("hanging")
    (line,) = fed.run(FEW, {"site-02": [in_round(1, bad)]}, failing=["site-02"])
    assert (line["dropped"], line["reasons"]) == (["site-02"], {"site-02": reason.split(",")[0]})
    assert line["applied"]
    assert line["largest_update_bytes"] < 10_000
    assert fed.model() == pytest.approx(without_site_02, abs=1e-5)


@pytest.mark.parametrize("secure", ["false", "true"])
def test_fedsgd_over_several_clients_equals_one_centralised_step(federation, secure):
    fed = federation(
        *(OFF, "federation.rounds=1", "privacy.clip=1000", "training.heads.step_size=2"),
        f"federation.secure_sum={secure}",
    )
    fed.run(SHARDS)
    from upstander_client.recipes import compile_recipe

    recipe = compile_recipe(fed.plan)
    pooled, start = recipe.shard(examples(ROWS[:300])), fed.model()
    heads = slice(fed.layout.trained("heads"))
    step, start[heads] = start[heads].copy(), 0

    def loss(change):
        start[heads] = change
        recipe.ensemble.load(start)
        return -np.log(pooled.scores()[np.arange(300), pooled.labels]).mean()

    assert np.abs(step).max() > 0.003
    for towards in (step, *np.random.default_rng(0).normal(size=(4, len(step)))):
        unit = towards / np.linalg.norm(towards)
        slope = (loss(0.05 * unit) - loss(-0.05 * unit)) / 0.1
        assert step @ unit == pytest.approx(-2 * slope, abs=2e-5)


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "fedsgd"])
def test_each_strategy_learns_and_trains_the_adapters(federation, strategy):
    pace = ("federation.rounds=16", "training.adapters.share_of_rounds=0.06")
    fed = federation(OFF, WHOLE_BATCHES, f"federation.strategy={strategy}", *pace)
    lines = fed.run([rows[:50] for rows in SHARDS])
    assert [line["phase"] for line in lines] == ["heads"] * 15 + ["adapters"]
    assert accuracy(fed) > 0.95
    adapters = [t for name, t in fed.layout.split(fed.model()).items() if ".adapter." in name]
    assert len(adapters) == 4
    assert all(tensor.any() for tensor in adapters)


def test_early_stopping_ends_each_phase_on_a_flat_validation_curve(federation, members):
    fed = federation(
        *(
            OFF,
            "federation.rounds=100",
            "federation.patience=2",
            f"model.members={members[0]}",
            "training.adapters.evaluate_every=1",
        ),
        public_site=True,
    )
    lines = fed.run(dict(zip(fed.names, SHARDS, strict=True)) | {"public-site": HELD})
    assert [line["round"] for line in lines] == list(range(1, len(lines) + 1))
    assert len(lines) < 30
    assert lines[-1]["phase"] == "adapters"
    assert lines[-1]["accuracy"]["value"] == pytest.approx(accuracy(fed))
    assert all("public-site" not in line["selected"] for line in lines)
    assert state_of(History.read(fed.out)).text.startswith(
        f"Finished. Training stopped early, after round {len(lines)} of 100, because validation"
    )


def test_without_public_data_the_server_gets_noised_accuracy_and_each_site_its_own(
    federation, lean
):
    fed = federation(*lean, "privacy.epsilon=8", "evaluation.holdout=0.3", "federation.rounds=3")
    *earlier, last = fed.run(SHARDS)
    own = [json.loads((fed.out / name / "evaluation.json").read_text()) for name in fed.names]
    exact = np.average([o["accuracy"] for o in own], weights=[o["rows"] for o in own])
    assert not any(line["accuracy"] for line in earlier)
    assert last["accuracy"]["source"] == "held-out"
    assert abs(last["accuracy"]["value"] - exact) < 3 * last["accuracy"]["margin"] < 0.5


def test_the_run_starts_without_a_site_that_never_comes(federation, lean, run_short):
    lines = run_short(federation(*lean, OFF, PATIENT), {"site-01": FEW[0], "site-03": FEW[2]})
    assert [line["selected"] for line in lines] == [["site-01", "site-03"]] * 5


def test_a_site_that_refuses_the_plan_stops_and_the_others_go_on(federation, lean):
    fed = federation(*lean)
    fed.set_policy("site-02", epsilon=0.5)
    assert fed.run(FEW, failing=["site-02"])[-1]["selected"] == ["site-01", "site-03"]
    with pytest.raises(UpstanderError, match=r"lifetime epsilon is 0\.5"):
        fed.clients["site-02"].result(120)


def test_a_site_whose_budget_is_spent_stays_for_the_model(federation, lean):
    fed = federation(*lean)
    with fed.site(FEW[0]) as ask:
        for number in range(100, 103):
            ask(Ask.TRAIN, round=number)
    lines = fed.run(FEW)
    assert [line["reasons"].get("site-01") for line in lines] == [None] * 2 + ["budget spent"] * 3
    assert all(line["applied"] for line in lines)
    assert fed.privacy()["epsilon"] <= 1
    assert (fed.out / "site-01" / "model" / "weights.safetensors").exists()


def test_when_no_round_succeeds_everyone_stops_with_a_reason(federation, lean):
    fed = federation(*lean, OFF, "federation.rounds=1")
    with pytest.raises(UpstanderError, match="no round reached its quorum"):
        fed.run(FEW, {name: [in_round(1, unavailable)] for name in fed.names})
    with pytest.raises(UpstanderError, match="cannot go on"):
        fed.clients["site-01"].result(120)
    with pytest.raises(UpstanderError, match="no round reached its quorum"):
        serve(fed.out / "server")


def test_only_this_federations_certificates_get_in(federation, lean, caplog):
    caplog.set_level("INFO", "upstander")
    fed, other = federation(*lean, OFF, PATIENT, "federation.clients=1"), federation(*lean, OFF)
    server = in_background(serve, fed.out / "server")
    until(lambda: "Listening on" in caplog.text)
    keys = Credentials.read(fed.out / "site-01")
    target = SiteSettings.read(fed.out / "site-01" / "site.toml").target
    shutil.copy(fed.out / "site-01" / "ca.pem", other.out / "site-01")
    shutil.copy(fed.out / "site-01" / "site.toml", other.out / "site-01")
    with pytest.raises(UpstanderError, match="no answer from the server"):
        other.client("site-01", ROWS[:5], patience=1)
    for channel in (
        grpc.insecure_channel(target),
        grpc.secure_channel(target, grpc.ssl_channel_credentials(keys.authority)),
    ):
        with channel, pytest.raises(grpc.RpcError) as refusal:
            next(channel.stream_stream(f"/{codec.SERVICE}/{codec.METHOD}")(iter([]), timeout=120))
        assert refusal.value.code() is grpc.StatusCode.UNAVAILABLE
    fed.client("site-01", FEW[0])
    server.result(120)
    assert len(fed.rounds()) == 5


def test_a_hung_site_costs_one_deadline_and_not_one_in_each_round(federation, lean, hanging):
    fed = federation(*lean, OFF, f"federation.deadline={DEADLINE}")
    lines = fed.run(FEW, {"site-02": [in_round(1, hanging)]}, failing=["site-02"])
    assert [line["dropped"] for line in lines] == [["site-02"], [], [], [], []]


def test_a_site_with_too_small_a_machine_spends_nothing_and_stays_for_the_model(
    federation, lean, monkeypatch
):
    fed, real = federation(*lean, "federation.min_memory=0.5"), psutil.virtual_memory()
    small = threading.local()
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: real._replace(total=getattr(small, "total", real.total))
    )

    def on_a_small_machine(message, context, answer):
        small.total = 400_000_000
        return answer(message, context)

    lines = fed.run(FEW, {"site-02": [on_a_small_machine]})
    assert [line["selected"] for line in lines] == [["site-01", "site-03"]] * 5
    assert fed.privacy("site-02")["epsilon"] == 0
    assert (fed.out / "site-02" / "model" / "weights.safetensors").exists()


@pytest.mark.skipif(best_device().type != "cpu", reason="this machine has a GPU")
def test_a_plan_that_no_site_has_the_device_for_ends_with_the_reason(federation, lean):
    with pytest.raises(UpstanderError, match="lack the capacity"):
        federation(*lean, "federation.require_gpu=true").run(SHARDS)


def test_the_log_bounds_each_sites_epsilon_from_above_and_closely(federation, members):
    fed = federation(f"model.members={members[0]}")
    lines, spent = fed.run(FEW), fed.privacy()["epsilon"]
    curve = [line["epsilon"] for line in lines]
    assert curve == sorted(set(curve))
    assert spent <= curve[-1] + 1e-9 <= spent * 1.001
    after_three = [
        fed.privacy()["events"][0],
        {"noise_multiplier": fed.plan.resolved.noise.heads, "sample_rate": 1, "steps": 3},
    ]
    assert curve[2] == pytest.approx(oracle_epsilon(after_three, 1e-5), rel=0.02)


def test_a_public_site_calibrates_the_model(federation, lean):
    settings = (*lean, OFF, "federation.rounds=3", "training.heads.step_size=20")
    fed = federation(*settings, public_site=True)
    fed.run(dict(zip(fed.names, SHARDS, strict=True)) | {"public-site": HELD})
    verdicts = Detector.load(fed.out / "server" / "model").predict(text for text, _ in HELD)
    temperature = versions.in_use(fed.out / "server").record.temperature
    truth = np.array([v.scores[label] for v, (_, label) in zip(verdicts, HELD, strict=True)])
    uncalibrated = 1 / (1 + (1 / truth - 1) ** temperature)
    assert np.log(truth).mean() > np.log(uncalibrated).mean() + 0.05
