"""A stock SuperLink and SuperNodes, with TLS and node keys (docs/operating/flower.md)."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.deploy import DEPLOY
from tests.harness import until
from tests.tiny import messages, write_rows
from upstander_common.formats.model_folder import load_model

LINK = "127.0.0.1:9093"


def write_node_key(path):
    key, encoding = ec.generate_private_key(ec.SECP384R1()), serialization.Encoding
    private = (encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    path.write_bytes(key.private_bytes(*private))
    public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    path.with_suffix(".pub").write_bytes(public)
    return path


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def test_the_same_apps_complete_a_run_on_flowers_runtime(federation, network, cli, tmp_path):
    """One site and one round, since Flower starts PyTorch afresh for every message."""
    fed = federation("federation.clients=1", "federation.rounds=1", "federation.start_timeout=600")
    server, home, rows = fed.out / "server", tmp_path / "flower", messages(200)
    home.mkdir()
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "upstander"\n[superlink.upstander]\naddress = "{LINK}"\n'
        f'root-certificates = "{server / "ca.pem"}"\n'
    )
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = os.environ | {"FLWR_HOME": str(home), "PATH": path}
    network.add("host")

    def start(name, *command):
        log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
        words = [*network.inside("host"), *map(str, command)]
        process = subprocess.Popen(words, env=settings, stdout=log, stderr=log, process_group=0)
        stack.callback(end_group, process)
        return process

    def log(name):
        return (tmp_path / f"{name}.log").read_text()

    def node(name, port, site):
        data = write_rows(tmp_path / f"{name}.csv", rows)
        return start(
            *(name, "flower-supernode", "--superlink", LINK, "--port", port),
            *("--root-certificates", fed.out / site / "ca.pem"),
            *("--auth-supernode-private-key", tmp_path / name),
            *("--node-config", f'site="{fed.out / site}" data="{data}"'),
        )

    with ExitStack() as stack:
        start(
            *("link", "flower-superlink", "--port", 9093, "--enable-supernode-auth"),
            *("--ssl-certfile", server / "certificate.pem", "--ssl-keyfile", server / "key.pem"),
            *("--ssl-ca-certfile", server / "ca.pem", "--disable-runtime-dependency-installation"),
        )
        for name in fed.names:
            key = write_node_key(tmp_path / name).with_suffix(".pub")
            until(lambda k=key: start("key", "flwr", "supernode", "register", k).wait() == 0, 90)
        write_node_key(tmp_path / "stranger")
        assert node("stranger", 9100, "site-01").wait(120) != 0
        for port, name in enumerate(fed.names, 9101):
            node(name, port, name)
        option = f'--run-config=folder="{server}"'
        run = start("run", "flwr", "run", DEPLOY / "flower", option, "--stream")
        assert run.wait(600) == 0, log("run")
        until((fed.out / "site-01" / "model").exists, 120)  # Another process checks it first.
    assert "The run is complete" in log("run"), log("run") + log("site-01")
    assert [(line["selected"], line["dropped"]) for line in fed.rounds()] == [(fed.names, [])]
    assert (load_model(fed.out / "site-01" / "model")[1] == fed.model()).all()
    report = json.loads(cli("privacy", fed.out / "site-01", "--json")[1])
    assert 0.97 < report["epsilon"] <= 1
    assert report["assumes_honest_server"]
