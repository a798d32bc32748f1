"""The real members, from a built wheel, away from the checkout."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.repeatable import repeating_noise
from tests.harness import upstander
from upstander_detector.sentences.bundled import bundled_examples

ROOT = Path(__file__).parents[3]
PACKAGES = "upstander, " + ", ".join(
    f"upstander_{name}" for name in ("client", "common", "detector", "moderation", "server")
)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home = tmp_path_factory.mktemp("elsewhere")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", home, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        home / "lib",
    ]
    subprocess.run([*install, *home.glob("*.whl")], check=True, capture_output=True)
    origins = f"import {PACKAGES}; print(*(p.__file__ for p in ({PACKAGES})), sep='\\n')"
    with repeating_noise(home, home / "lib") as environment:
        where = {"cwd": home, "env": environment}
        found = subprocess.check_output([sys.executable, "-c", origins], text=True, **where)
        assert all(line.startswith(str(home)) for line in found.splitlines())
        result = upstander("demo", **where)
        assert result.returncode == 0, result.stderr
    return home / "runs" / "demo" / "model", result.stdout


def test_the_demo_shows_epsilon_verdicts_an_explanation_and_the_next_command(demo):
    output = demo[1]
    for expected in (
        "ε = ",
        "no benchmark",
        "model-written",
        "Personal",
        "R²",
        "upstander data fetch sosnet",
    ):
        assert expected in output
    flags = [
        line.startswith("FLAGGED") for line in output.splitlines() if re.search(r" harm \d", line)
    ]
    assert len(flags) == 6
    # The noise repeats here. It differs for a user, and may cost them one verdict.
    assert sum(flag != (n >= 2) for n, flag in enumerate(flags)) <= 1


def test_a_trained_model_loads_with_no_network(demo):
    no_sockets = (
        "import os, sys; sys.addaudithook(lambda event, _: event in "
        "('socket.connect', 'socket.getaddrinfo') and os._exit(9));"
        "from upstander.cli import main; main()"
    )
    texts = [example.text for example in bundled_examples()[::25]]
    command = [sys.executable, "-c", no_sockets, "predict", "--model", demo[0], "--json", *texts]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len([json.loads(line)["label"] for line in lines]) == len(texts)
