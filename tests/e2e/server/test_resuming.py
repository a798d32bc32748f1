"""The server as a real process that is killed, stopped, or short of disk."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.harness import Gate, in_background, until
from tests.tiny import messages
from upstander_common.errors import UpstanderError
from upstander_common.wire.messages import Ask
from upstander_server.app import serve
from upstander_server.lifecycle.checkpoint import Checkpoint

ROWS = messages(60)
SHARDS = [ROWS[:25], ROWS[25:40], ROWS[40:]]
PLAN = ("federation.rounds=10", "federation.rejoin_timeout=60")


def numbers(fed):
    return [line["round"] for line in fed.rounds()]


def test_a_server_killed_in_either_phase_ends_with_the_model_of_a_calm_run(federation, members):
    settings = ("privacy.mode=off", "federation.participation=0.67", "federation.rounds=9")
    settings += (
        f"model.members={members[0]}",
        "federation.rejoin_timeout=60",
        "training.adapters.sample_rate=1",
    )
    calm, fed, gate = federation(*settings), federation(*settings), Gate(5, 9)
    selected = [line["selected"] for line in calm.run(SHARDS)]
    fed.start_clients(SHARDS, dict.fromkeys(fed.names, (gate,)), patience=100)
    for ending, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        with fed.server_process() as server, gate:
            server.send_signal(ending)
            assert server.wait(30) == status
    serve(fed.out / "server")
    fed.wait_for_clients()
    assert numbers(fed) == list(range(1, 10))
    assert [line["selected"] for line in fed.rounds()] == selected
    assert fed.model() == pytest.approx(calm.model(), abs=1e-3)
    log = (fed.out / "server.log").read_text()
    assert "Resuming after round 4" in log
    assert "The server stopped after round 8 of 9: it was told to" in log
    assert "Traceback" not in log


def test_a_round_that_is_asked_again_costs_the_sites_nothing(federation, members):
    fed = federation(*PLAN, f"model.members={members[0]}", "training.adapters.sample_rate=1")
    fed.start_clients(SHARDS, {"site-01": [gate := Gate(4)]}, patience=100)
    with fed.server_process() as server, gate:
        server.kill()
        server.wait()
    assert numbers(fed) == [1, 2, 3]
    path = fed.out / "server" / "rounds.jsonl"
    path.write_text(path.read_text()[:-40])  # As if the kill had come in the middle of the line.
    serve(fed.out / "server")
    fed.wait_for_clients()
    assert numbers(fed) == list(range(1, 11))
    assert not any(line["dropped"] for line in fed.rounds())
    assert sum(event["steps"] for event in fed.privacy()["events"]) == 1 + 10


def test_a_full_disk_is_named_and_the_last_good_round_is_kept(federation, lean, require, tmp_path):
    require(os.geteuid() == 0, "root, to mount a small disk")
    fed, gate = federation(*lean, *PLAN), Gate(4)
    folder = fed.out / "server"
    shutil.move(folder, tmp_path / "server")
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", folder], check=True)
    try:
        shutil.copytree(tmp_path / "server", folder, dirs_exist_ok=True)
        fed.start_clients(SHARDS, {"site-01": [gate]}, patience=100)
        server = in_background(serve, folder)
        with gate, pytest.raises(OSError, match="No space"):
            (folder / "filler").write_bytes(bytes(3_000_000))
        with pytest.raises(UpstanderError, match=r"round 4 cannot be saved.*No space left"):
            server.result(60)
        assert Checkpoint.read(folder).progress.round == 3
        (folder / "filler").unlink()
        serve(folder)
        fed.wait_for_clients()
        assert numbers(fed) == list(range(1, 11))
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_secure_sum_that_a_kill_cut_short_is_run_again(federation, lean):
    fed = federation(*lean, *PLAN, "privacy.mode=distributed")
    gate = Gate(3, ask=Ask.MASK)
    fed.start_clients(SHARDS, {"site-01": [gate]}, patience=100)
    with fed.server_process() as server, gate:
        server.kill()
        server.wait()
    serve(fed.out / "server")
    fed.wait_for_clients()
    assert [line["applied"] for line in fed.rounds()] == [True] * 10
    assert sum(event["steps"] for event in fed.privacy()["events"]) == 1 + 10 + 1
    assert fed.privacy()["epsilon"] <= 1


def test_a_site_joins_late_and_one_that_missed_the_model_gets_it_later(
    federation, lean, caplog, clock
):
    caplog.set_level("INFO", "upstander")
    fed = federation(
        *lean, "privacy.mode=off", "federation.start_timeout=500", "federation.rejoin_timeout=500"
    )
    gate = Gate(2, 3)

    def leaving(message, context, answer):
        if message.metadata.message_type == Ask.FINISH:
            raise SystemExit
        return answer(message, context)

    fed.start_clients({"site-01": SHARDS[0]}, {"site-01": [gate, leaving]})
    server = in_background(serve, fed.out / "server")
    until(lambda: "site-01 is ready" in caplog.text)
    clock.skip(500)
    with gate:
        late = in_background(fed.client, "site-02", SHARDS[1])
        with pytest.raises(UpstanderError, match="another server is using"):
            serve(fed.out / "server")
        until(lambda: "site-02 connected" in caplog.text)
    with gate:
        until(lambda: fed.privacy("site-02")["sent"])
    late.result(120)
    until(lambda: clock.skip(500) or server.done())
    server.result()
    assert fed.rounds()[0]["selected"] == ["site-01"]
    assert fed.rounds()[-1]["selected"] == ["site-01", "site-02"]
    assert "The model did not reach site-01" in caplog.text
    fed.run({"site-01": SHARDS[0], "site-03": SHARDS[2]})
    for name in ("site-01", "site-03"):  # The second took no part in the run.
        assert (fed.out / name / "model" / "weights.safetensors").exists()
    serve(fed.out / "server")
    assert "is already complete" in caplog.text
    assert len(fed.rounds()) == 5
