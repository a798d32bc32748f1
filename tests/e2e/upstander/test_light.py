"""The light install: its own wheel, with only the packages that it declares on the path."""

import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.fitted import save_fitted
from tests.tiny import messages, write_rows
from upstander import Detector

ROOT = Path(__file__).parents[3]
LIGHT, FULL = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT / "deploy/serve", ROOT)
)
RUDE = "you are so stupid today"


def closure(requirements, extras=("",)):
    for wanted in map(Requirement, requirements or ()):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in extras):
            yield canonicalize_name(wanted.name)
            yield from closure(distribution(wanted.name).requires, ("", *wanted.extras))


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """How to start the command there."""
    home = tmp_path_factory.mktemp("light")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    install += ["--no-build-isolation", "--target", home / "lib", ROOT / "deploy/serve"]
    subprocess.run(install, check=True, capture_output=True)
    for package in map(distribution, set(closure(LIGHT["dependencies"]))):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (home / "lib" / top).exists():
                (home / "lib" / top).symlink_to(package.locate_file(top))
    where = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(home / "lib")}, "text": True}

    def start(*arguments):
        command = [sys.executable, "-S", "-m", "upstander", *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **where)

    return start


def test_it_is_a_part_of_the_full_install_with_nothing_that_trains():
    assert set(LIGHT["dependencies"]) < set(FULL["dependencies"])
    assert all(LIGHT[key] == FULL[key] for key in ("name", "version", "requires-python", "scripts"))
    heavy = {"torch", "flwr", "opacus", "transformers", "scipy"}
    assert not heavy & set(closure(LIGHT["dependencies"]))


def test_the_starter_gives_its_verdict_and_training_says_what_is_missing(light):
    out, error = light("predict", "--json", RUDE).communicate(timeout=300)
    assert json.loads(out or error)["harm"] == Detector.load().predict(RUDE)[0].harm
    _, error = (demo := light("demo")).communicate(timeout=300)
    assert demo.returncode == 1
    assert re.fullmatch(r"Error: this command needs \w+, .* pip install \. .*\n", error)


def test_it_exports_a_model_and_says_that_the_lime_package_is_missing(
    light, tiny_starter, tmp_path
):
    exporting = light("export", "--model", tiny_starter, "--out", tmp_path / "out", "--int8")
    out, error = exporting.communicate(timeout=300)
    assert out.startswith("Wrote"), error
    explaining = light("explain", "--model", tmp_path / "out", "--perturbations", 50, RUDE)
    assert re.fullmatch(r"Error: .* needs lime, .*\n", explaining.communicate(timeout=300)[1])


def test_a_personal_model_is_fitted(light, tiny_starter, tmp_path):
    data, out = write_rows(tmp_path / "own.csv", messages(200)), tmp_path / "own"
    fitting = light("personalise", "--model", tiny_starter, "--data", data, "--out", out)
    _, error = fitting.communicate(timeout=300)
    assert fitting.returncode == 0, error
    assert Detector.load(out).predict(RUDE)[0].label == "rude"


def test_a_federations_model_is_served_with_its_queue_and_explanations(light, make_plan, tmp_path):
    model = save_fitted(tmp_path / "model", make_plan())
    with light("serve", "--model", model, "--port", 0) as service:
        try:
            url = next(
                filter(None, (re.search(r"http://[\d.:]+", line) for line in service.stderr))
            )
            with httpx.Client(base_url=url[0], timeout=120, trust_env=False) as http:
                answer = http.post("/v1/messages", json={"text": RUDE}).json()
                assert answer["verdict"]["label"] == "rude"
                decision = f"/v1/queue/{answer['item']}/decision"
                assert http.post(decision, json={"label": "rude"}).json()["status"] == "decided"
                words = http.post("/v1/explain", json={"text": RUDE}).json()["words"]
                assert words[0]["word"] == "stupid"
                refusal = http.post("/v1/explain", json={"text": RUDE, "method": "ig"})
                assert (refusal.status_code, "needs torch" in refusal.text) == (400, True)
                assert {http.get(page).status_code for page in ("/", "/docs", "/health")} == {200}
        finally:
            service.terminate()


@pytest.mark.parametrize(("gpus", "cpu_build"), [("", True), ("GPU 0: a card", False)])
def test_make_takes_the_cpu_build_of_torch_unless_there_is_a_gpu(tmp_path, gpus, cpu_build):
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {gpus}\n")
    program.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "--dry-run", "--always-make", "demo"]
    steps = subprocess.check_output(command, cwd=ROOT, env=path, text=True)
    assert ("--torch-backend cpu" in steps) == cpu_build
