import json
import os
import shutil
import subprocess

import docker
import pytest

from tests.deploy.container import DEPLOY
from tests.deploy.engine import Engine
from tests.harness import free_port, in_background
from tests.tiny import messages, write_rows
from upstander.simulation.containers import LABEL


@pytest.fixture
def engine(images, network, tmp_path, monkeypatch):
    with Engine(images, network, tmp_path) as made:
        monkeypatch.setenv("DOCKER_HOST", made.url)
        in_background(made.serve_forever)
        yield made
        made.shutdown()
        for process in made.processes.values():
            process.kill()


@pytest.fixture
def simulate(cli, tiny, tmp_path):
    data = write_rows(tmp_path / "train.csv", messages(300))
    settings = ("--set=federation.clients=2", "--set=federation.rounds=6", "--json", *tiny)
    out = tmp_path / "out"
    return lambda: cli("simulate", "--runtime=docker", "--data", data, "--out", out, *settings)


def test_each_party_runs_in_a_container_with_only_its_folder_and_all_are_removed(
    engine, simulate, tmp_path
):
    status, printed, log = simulate()
    assert status == 0, log
    assert json.loads(printed)["rounds"] == 6
    writable = [
        [mount["Source"] for mount in spec["HostConfig"]["Mounts"] if not mount["ReadOnly"]]
        for spec in engine.created.values()
    ]
    assert writable == [[str(tmp_path / "out" / name)] for name in ("server", "site-01", "site-02")]
    assert "Round 6/6" in (tmp_path / "out" / "server" / "server.log").read_text()
    assert engine.containers == engine.networks == {}


def test_a_container_that_cannot_start_leaves_nothing_running(engine, simulate):
    engine.refuses = "site-02"
    status, _, log = simulate()
    assert status == 1
    assert "no space left on device" in log
    assert engine.containers == engine.networks == {}
    assert [process.poll() for process in engine.processes.values()] == [-9, -9]


def test_missing_images_are_named_before_anything_is_written(engine, simulate, tmp_path):
    engine.built = False
    assert "docker-compose.yml build" in simulate()[2]
    assert not (tmp_path / "out").exists()


def test_an_engine_that_is_not_running_is_named(simulate, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{free_port()}")
    assert "Check that its engine is running" in simulate()[2]


@pytest.mark.skipif(
    not (os.environ.get("UPSTANDER_TEST_DOCKER") and shutil.which("docker")),
    reason="builds images on a real engine, so it needs docker and UPSTANDER_TEST_DOCKER=1",
)
def test_a_real_engine_builds_the_images_and_runs_a_simulation(simulate):
    subprocess.run(["docker", "compose", "-f", DEPLOY / "docker-compose.yml", "build"], check=True)
    status, printed, log = simulate()
    assert status == 0, log
    assert json.loads(printed)["rounds"] == 6
    assert docker.from_env().containers.list(all=True, filters={"label": LABEL}) == []
