"""`simulate --resume`, and the compose file's steps, after a stop at each kind of moment."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil

from tests.harness import UPSTANDER, in_background, oracle_epsilon, until
from tests.in_process import clients_on_threads, simulate_on_threads
from tests.tiny import messages, write_rows
from upstander.cli import compose
from upstander.simulation import folder
from upstander.simulation.child import Job
from upstander.simulation.processes import free_port
from upstander_client.privacy.statement import statement
from upstander_server.app import serve
from upstander_server.lifecycle.checkpoint import Checkpoint
from upstander_server.rounds.record import read_rounds
from upstander_server.transport.sites import node_of

ROUNDS = 60
SITES = ("site-01", "site-02")


def steps(spent):
    return sum(event["steps"] for event in spent["events"])


def forget_receipts(out):
    """As if the server had been stopped between sending the model and saving who got it."""
    checkpoint = Checkpoint.read(out / "server")
    checkpoint.progress.stage, checkpoint.progress.served = "delivering", set()
    checkpoint.save(out / "server")


def stop(command, log, ending):
    """Once it has trained another round. Returns what it said."""
    before = len(read_rounds(log))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        until(lambda: len(read_rounds(log)) > before or parent.poll() is not None, 400)
        assert parent.poll() is None, parent.stderr.read()
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(ending)
        said = parent.communicate(timeout=60)[1]
    assert parent.returncode != 0
    assert "Traceback" not in said
    assert len(children) >= 2
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    return said


def test_a_run_that_is_interrupted_finishes_and_books_what_it_sent(
    cli, members, tmp_path, monkeypatch
):
    simulate_on_threads(monkeypatch)
    tiny = (f"--set=model.members={members[0]}", "--set=model.tuning=none")
    out, data = tmp_path / "run", write_rows(tmp_path / "train.csv", messages(300))
    settings = ["clients=2", f"rounds={ROUNDS}", "participation=1", "dropout=0", "alpha=50"]
    words = ["simulate", "--data", data, "--out", out, *tiny, "--set=evaluation.holdout=0"]
    words += ["--json", *(f"--set=federation.{setting}" for setting in settings)]
    log = out / "server" / "rounds.jsonl"

    assert "add --resume" in stop([*UPSTANDER, *words], log, signal.SIGINT)
    first, plan = read_rounds(log), (out / "server" / "plan.toml").read_bytes()
    assert (out / "site-01" / "cache").exists()
    assert len(read_rounds(log)) < ROUNDS
    before = {name: statement(out / name) for name in SITES}

    other = write_rows(tmp_path / "other.csv", messages(300, seed=1))
    for refused, cause in (
        (words, "Add --resume"),
        ([*words, "--resume", "--set=privacy.epsilon=2"], "privacy.epsilon = "),
        ([*words, "--resume", "--seeded"], "--seeded = false, and not true"),
        ([other if word == data else word for word in [*words, "--resume"]], "other messages"),
    ):
        status, _, said = cli(*refused)
        assert (status, cause in said) == (1, True), said
    with folder.holding(out):
        assert "another simulation is using" in cli(*words, "--resume")[2]
    assert {name: statement(out / name) for name in SITES} == before

    status, printed, said = cli(*words, "--resume")
    assert status == 0, said
    lines, spent = read_rounds(out / "rounds.jsonl"), json.loads(printed)["sites"]
    assert lines[: len(first)] == first
    assert [line["round"] for line in lines] == list(range(1, len(lines) + 1))
    # A site that was killed between booking an update and storing it has paid for that round.
    assert ROUNDS - 2 <= len(lines) <= ROUNDS
    assert (out / "server" / "plan.toml").read_bytes() == plan
    for name, site in spent.items():
        used = sum(name in line["selected"] and name not in line["dropped"] for line in lines)
        assert len(site["runs"]) == 1
        assert max(steps(before[name]), 1 + used) <= steps(site) <= 1 + ROUNDS
        assert oracle_epsilon(site["events"], site["delta"]) <= site["epsilon"] <= 1
    assert not (out / "site-01" / "cache").exists()

    assert cli(*words, "--resume")[:2] == (0, printed)
    forget_receipts(out)
    (out / "summary.json").unlink()
    status, printed, said = cli(*words, "--resume")
    assert (status, json.loads(printed)["sites"]) == (0, spent), said
    assert Checkpoint.read(out / "server").progress.served == set(map(node_of, SITES))


def test_a_party_ends_when_its_simulation_is_killed(federation):
    fed = federation("privacy.mode=off", "federation.start_timeout=1000")
    with subprocess.Popen(["sleep", "1000"]) as parent:
        job = Job(role="server", out=str(fed.out), parent=parent.pid).model_dump_json()
        command = [sys.executable, "-m", "upstander.simulation.child", job]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as party:
            assert "Listening on" in party.stderr.readline()
            parent.kill()
            assert party.wait(60) == 1


def test_resume_leaves_a_folder_of_the_users_alone(cli, tiny, tmp_path):
    data = write_rows(tmp_path / "train.csv", messages(50))
    status, _, said = cli("simulate", "--data", data, "--out", tmp_path, "--resume", *tiny)
    assert (status, "no run that can be resumed" in said) == (1, True)
    assert list(tmp_path.iterdir()) == [data]


def test_compose_goes_on_after_a_stop_that_came_when_the_training_was_over(
    cli, members, tmp_path, monkeypatch
):
    out, sites = tmp_path / "out", (*SITES, "site-03")
    write_rows(tmp_path / "train.csv", messages(150))
    clients_on_threads(monkeypatch)
    monkeypatch.setenv("UPSTANDER_DATA", "train.csv")
    settings = f"model.members={members[0]} federation.rounds=2 federation.alpha=50"
    monkeypatch.setenv("UPSTANDER_SET", settings)
    prepare = ("compose", "prepare", out, tmp_path, "127.0.0.1", free_port())

    def up():
        assert "Watch the training at" in cli(*prepare)[1]
        path = out / "server" / "server.toml"
        path.write_text(path.read_text().replace("0.0.0.0", "127.0.0.1"))
        parties = [in_background(compose.site, out / name, 1) for name in (*sites, "public-site")]
        serve(out / "server")
        for party in parties:
            party.result(240)

    up()
    spent = [statement(out / name) for name in sites]
    forget_receipts(out)
    (out / "site-02" / "explanations.json").unlink()
    up()
    assert (out / "site-02" / "explanations.json").exists()
    assert Checkpoint.read(out / "server").progress.served == set(map(node_of, sites))
    assert cli("compose", "conclude", out, tmp_path)[0] == 0
    assert (out / "model" / "weights.safetensors").exists()
    assert [statement(out / name) for name in sites] == spent
    assert "holds a finished run" in cli(*prepare)[1]
    monkeypatch.setenv("UPSTANDER_SET", f"{settings} federation.rounds=3")
    assert "federation.rounds = 2, and not 3" in cli(*prepare)[2]


def test_compose_hands_over_the_folders_that_docker_made_as_root(require, cli, tmp_path):
    require(os.geteuid() == 0, "root, to give folders away")
    runs = tmp_path / "runs"
    (made := runs / "compose" / "server").mkdir(parents=True)
    (theirs := runs / "compose" / "notes").mkdir()
    (theirs / "mine.txt").touch()
    shutil.chown(tmp_path, 1234, 1234)
    printed = cli("compose", "folders", runs / "compose", runs, tmp_path, 1000, 1000)[1]
    owners = [path.stat().st_uid for path in (runs, made.parent, made, theirs)]
    assert owners == [1234, 1000, 1000, 0]
    assert "UPSTANDER_UID=1234" in printed


def test_an_engine_that_is_not_running_is_named(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    data, out = write_rows(tmp_path / "train.csv", messages(50)), tmp_path / "out"
    said = cli("simulate", "--runtime=docker", "--data", data, "--out", out, *tiny)[2]
    assert "Check that its engine is running" in said
    assert not out.exists()
