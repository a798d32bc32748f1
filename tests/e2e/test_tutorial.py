"""The commands of the tutorial and the README, taken from the page and run as a reader would."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness import UPSTANDER, free_port
from upstander.sites.opening import open_for_run
from upstander_common.formats.versions import versions

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
NEXT = "=== the next block ==="
# A site holds back each reply of the adapters' rounds, for up to minutes on a busy machine.
SHORTER = "--set federation.rounds=4 --set training.adapters.share_of_rounds=0"


def steps():
    """Each block of commands, with the lines that the page says it prints."""
    found = []
    for kind, body in BLOCKS:
        if kind == "sh":
            found.append((body, []))
        elif kind == "text":
            found[-1][1].extend(filter(None, body.splitlines()))
    return found


def missing(shown, printed):
    """Columns may have any width, … stands for anything, and a decimal may be 0.05 out."""

    def is_printed(line):
        words = (".+" if word == "…" else re.escape(word) for word in line.split())
        found = re.search(re.sub(r"\d+\\\.\d+", r"([0-9.]+)", r"\s+".join(words)), printed)
        wanted = [*map(float, re.findall(r"\d+\.\d+", line))]
        return found and [*map(float, found.groups())] == pytest.approx(wanted, abs=0.05)

    return [line for line in shown if not is_printed(line)]


def run(script, folder):
    program = folder / "bin" / "upstander"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.join(UPSTANDER)} "$@"\n')
    program.chmod(0o755)
    environment = {"PATH": f"{program.parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait(900)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return shell.returncode, (folder / "output").read_text(encoding="utf-8")


def test_the_readme_shows_a_real_verdict(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # A developer may have calibrated.
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command, shown = re.search(r"```console\n\$ (.*?)\n(.*?)```", readme, re.DOTALL).groups()

    status, printed = run(command, tmp_path)

    assert (status, missing(shown.splitlines(), printed)) == (0, []), printed


def test_a_school_goes_from_no_labels_to_a_shared_model(tmp_path, require):
    require(shutil.which("curl"), "curl")
    shutil.copytree(ROOT / "examples/schools", tmp_path / "examples/schools")
    script = f"echo '{NEXT}'\n".join(commands for commands, _ in steps())
    ports = {port: str(free_port()) for port in ("7441", "8000")}
    script = re.sub("|".join(ports), lambda found: ports[found[0]], script)
    script = script.replace("upstander init ", f"upstander init {SHORTER} ")

    status, output = run(script, tmp_path)

    work = tmp_path / "runs/schools"
    assert status == 0, "\n".join([output, *(log.read_text() for log in work.glob("*.log"))])
    for (commands, shown), printed in zip(steps(), output.split(NEXT), strict=True):
        assert not missing(shown, printed), f"{commands}printed\n{printed}"
    schools = {"northgate", "riverside"}
    rounds = [*map(json.loads, (work / "district/server/rounds.jsonl").read_text().splitlines())]
    assert {name for line in rounds if line["applied"] for name in line["selected"]} == schools
    shared = (work / "district/server/model/weights.safetensors").read_bytes()
    for school in schools:
        (received,) = versions(work / school)
        assert (received.folder / "weights.safetensors").read_bytes() == shared
    with open_for_run(work / "northgate", None) as site:
        trained = {example.row.text: example.labels for example in site.data.examples}
    assert trained["nobody wants you here, loser"] == {"harmful"}
    assert trained["here comes the beige again"] == {"harmful"}
    assert f"{len(trained)} usable rows" in (work / "northgate.log").read_text()
