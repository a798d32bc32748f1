import pytest

from tests.engine.driving import docker
from tests.engine.supplies import ROOT


def inside(role, *command):
    return docker("run", "--rm", "--network=none", f"upstander-{role}", *command)


@pytest.mark.parametrize(("role", "most"), [("server", 200), ("serve", 500)])
def test_the_light_images_are_small_and_have_no_torch(role, most):
    installed = inside(role, "pip", "freeze").lower()
    assert not [name for name in ("torch", "transformers", "opacus") if f"{name}==" in installed]
    size = inside(role, "du", "--summarize", "--apparent-size", "--block-size=MB", "/srv/venv")
    print(role, size)
    assert int(size.partition("MB")[0]) < most


@pytest.mark.parametrize("role", ["server", "client", "serve"])
def test_an_image_runs_as_a_user_with_only_pinned_packages(role):
    assert inside(role, "id", "-u") == "1000\n"
    pins = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").split()
    installed = inside(role, "pip", "freeze", "--exclude", "upstander").lower().replace("_", "-")
    versions = {line.partition("+")[0] for line in installed.split()}
    # PyTorch pins its own CUDA libraries.
    assert {v for v in versions if not v.startswith(("nvidia-", "cuda-", "triton"))} <= set(pins)
