import subprocess

import pytest

from tests.deploy.container import ROOT


def output(images, role, *command):
    process = images.start(role, command, [], stdout=subprocess.PIPE, text=True)
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text


def test_the_server_is_small_and_has_no_torch(images):
    installed = output(images, "server", "pip", "freeze").lower()
    assert "flwr==" in installed
    assert not [name for name in ("torch", "transformers", "opacus") if name in installed]
    files = (images.folders["server"] / "venv").rglob("*")
    assert sum(path.stat().st_size for path in files if path.is_file()) < 200e6


@pytest.mark.parametrize("role", ["server", "client"])
def test_an_image_runs_as_a_user_with_only_pinned_packages(images, role):
    assert output(images, role, "id", "-u") == "1000\n"
    pins = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").split()
    installed = output(images, role, "pip", "freeze", "--exclude", "upstander")
    versions = {line.partition("+")[0] for line in installed.lower().replace("_", "-").split()}
    # PyTorch pins its own CUDA libraries.
    assert {v for v in versions if not v.startswith(("nvidia-", "cuda-", "triton"))} <= set(pins)
