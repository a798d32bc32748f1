import numpy as np
import pytest

from upstander_common.errors import UpstanderError
from upstander_common.formats.model_folder import load_model, save_model
from upstander_common.plan.layout import Layout


@pytest.fixture(scope="module")
def plan(make_plan):
    return make_plan()


@pytest.fixture
def folder(tmp_path, plan):
    save_model(tmp_path, plan, np.ones(Layout(plan.resolved.tensors).size, np.float32))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", lambda data: data[:-64] + bytes(64)),
        ("plan.toml", lambda data: data.replace(b"threshold = 0.5", b"threshold = 0.1")),
    ],
)
def test_damage_that_still_parses_is_refused(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(UpstanderError, match=f"{name} does not match its checksum"):
        load_model(folder)


def test_a_model_with_no_checksums_loads(folder):
    (folder / "format.json").write_text('{"format_version": 1}')
    assert (load_model(folder)[1] == 1).all()
