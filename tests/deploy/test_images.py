"""What the Dockerfiles show without an engine. `make engine` builds and runs them."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from tests.deploy import DEPLOY, ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("Dockerfile.*")), ids=lambda path: path.name)
def test_an_image_copies_what_reaches_the_engine_and_runs_pinned_packages_as_a_user(path):
    text = path.read_text().replace("\\\n", "")
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    allowed = {found for line in lines if line.startswith("!") for found in ROOT.glob(line[1:])}
    copied = [
        name for names in re.findall(r"(?m)^COPY (?!--)(.*) \S+$", text) for name in names.split()
    ]
    assert "upstander" in copied
    assert {ROOT / name for name in copied} <= allowed
    assert re.findall(r"(?m)^USER (.*)", text)[-1] == "1000:1000"
    installs = re.findall(r"pip install [^&;\n]*", text)
    assert installs
    assert all("constraints.txt" in line or " --no-deps ." in line for line in installs)


def test_the_servers_commands_run_with_only_the_packages_on_its_list(federation, tmp_path):
    text = (DEPLOY / "server-requirements.txt").read_text()
    listed = {canonicalize_name(line) for line in text.splitlines() if line[:1] not in ("#", "")}
    assert not listed & {"torch", "transformers", "opacus"}
    absent = [
        module
        for module, owners in packages_distributions().items()
        if not {"upstander", *listed} & set(map(canonicalize_name, owners))
        and not module.startswith(("upstander", "_"))
    ]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys(set({absent}) - sys.modules.keys()));"
        "import upstander.simulation.child; from upstander.cli import main; main()"
    )
    server = federation("federation.start_timeout=0.1").out / "server"
    command = [sys.executable, "-c", program, "server", server]
    log = subprocess.run(command, capture_output=True, text=True, timeout=120).stderr
    assert "Listening on" in log
    assert "Error: a round needs" in log.splitlines()[-1]
