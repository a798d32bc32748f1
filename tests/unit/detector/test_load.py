"""One table says what kind of model a folder holds."""

import shutil

import pytest

from tests.compat.release import SECOND, STORED
from upstander import UpstanderError
from upstander_detector.load import kind_of, read_model
from upstander_detector.model import starters

FOLDERS = {
    STORED / "models/weighted": "shared",
    STORED / "exports/int8": "export",
    SECOND / "finished/server/model": "shared",
    SECOND / "personal/on-starter": "personal",
    SECOND / "exports/starter": "export",
    SECOND / "tiny-starter": "starter",
    **{starters.folder_of(name): "starter" for name in starters.NAMES},
}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: "/".join(folder.parts[-2:]))
def test_each_kind_of_folder_is_read_with_no_encoder(folder, monkeypatch):
    monkeypatch.setattr("upstander_detector.model.architecture.locate", pytest.fail)
    stored = read_model(folder)
    assert kind_of(folder) == stored.kind == FOLDERS[folder]
    assert set(stored.harmless) < set(stored.labels)


def test_a_copy_has_the_same_fingerprint_and_another_model_has_not(tmp_path):
    marks = [read_model(folder).fingerprint for folder in FOLDERS if FOLDERS[folder] != "export"]
    assert len(set(marks)) == len(marks)
    copy = shutil.copytree(STORED / "models/weighted", tmp_path / "copy")
    assert read_model(copy).fingerprint == marks[0]


def test_an_export_that_lost_its_graph_is_not_taken_for_a_model(tmp_path):
    copy = shutil.copytree(STORED / "exports/int8", tmp_path / "copy")
    (copy / "model.onnx").unlink()
    assert kind_of(copy) == "export"


def test_what_is_no_model_is_refused_with_what_may_have_been_meant(tmp_path):
    assert kind_of(tmp_path) is None
    hints = {
        tmp_path: "is not a model folder",
        tmp_path / "starter-2b": "give its name and not a path",
        SECOND / "finished/server": r"Try .*server/model\.",
    }
    for folder, hint in hints.items():
        with pytest.raises(UpstanderError, match=hint):
            read_model(folder)
