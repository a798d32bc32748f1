"""What the compose files show without an engine. `make engine` runs them."""

import json
import os
import shutil
import subprocess

import pytest
import typer

from tests.deploy import DEPLOY, ROOT
from upstander.cli.commands import app

SITES = ["site-01", "site-02", "site-03"]
DEMO, GPU = DEPLOY / "docker-compose.yml", DEPLOY / "docker-compose.gpu.yml"
CLIENT, SERVE = DEPLOY / "docker-compose.client.yml", DEPLOY / "docker-compose.serve.yml"
SITE = DEPLOY / "docker-compose.site.yml"


@pytest.fixture
def config(require, tmp_path):
    program = require(shutil.which("docker-compose"), "docker-compose on PATH")

    def read(*files, **variables):
        command = [program, *(f"--file={file}" for file in files), "config", "--format=json"]
        settings = {f"UPSTANDER_{key}": str(value) for key, value in variables.items()}
        settings |= {"PATH": os.defpath, "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr

    return read


def test_each_party_mounts_only_its_own_folder(config, tmp_path):
    found = config(DEMO, OUT=tmp_path)["services"]
    for name in ["server", "public-site", *SITES]:
        writable = [v["source"] for v in found[name]["volumes"] if not v.get("read_only")]
        assert writable == [str(tmp_path / name)]
        assert {v["source"] for v in found[name]["volumes"]} <= {*writable, "members"}


def test_one_file_runs_a_service_and_a_client_on_the_same_decisions(config):
    found = config(SITE, SITE="/a")["services"]
    assert found["serve"]["volumes"] == found["client"]["volumes"]
    assert found["client"]["command"] == ["upstander", "client", "/srv/site", "--stay"]
    assert "--feedback /srv/site" in " ".join(found["serve"]["command"])


def test_the_file_at_the_top_gives_the_same_services(config):
    assert config(ROOT / "compose.yaml")["services"] == config(DEMO)["services"]


def test_the_override_gives_the_clients_a_gpu_and_a_cuda_build(config):
    found = config(DEMO, GPU)["services"]
    assert found["provision"]["build"]["args"] == {"DEVICE": "cuda"}
    assert [name for name in sorted(found) if found[name].get("deploy")] == ["public-site", *SITES]
    override = DEPLOY / "docker-compose.client-gpu.yml"
    (client,) = config(CLIENT, override, SITE="/a", DATA_DIR="/b")["services"].values()
    assert (client["build"]["args"], bool(client["deploy"])) == ({"DEVICE": "cuda"}, True)
    for service in (client, found["site-01"]):
        assert service["environment"]["UPSTANDER_DEVICE"] == "cuda"
        assert service["image"] == found["provision"]["image"] != "upstander-client"


@pytest.mark.parametrize("file", [DEMO, CLIENT, SERVE, SITE], ids=lambda file: file.name)
def test_every_service_is_confined_and_has_a_command_that_the_program_takes(config, file):
    for name, service in config(file, SITE="/a site", DATA_DIR="/data")["services"].items():
        assert service["cap_drop"] == ["ALL"]
        assert service["user"] == ("0:0" if name == "folders" else "1000:1000")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        if build := service.get("build"):
            assert (build["context"], (ROOT / build["dockerfile"]).is_file()) == (str(ROOT), True)
        program, *words = service["command"]
        assert program == "upstander"
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(name, words)


@pytest.mark.parametrize("file", [CLIENT, SERVE, SITE], ids=lambda file: file.name)
def test_a_real_sites_file_asks_for_the_sites_folder(config, file):
    assert "give the absolute path of the site's folder" in config(file, DATA_DIR="/data")
