"""Every kind of model that b2de04a stored gives the verdicts that it gave."""

import shutil
from dataclasses import asdict

import pytest

from tests.compat.release import SCORES, SECOND, assert_holds, expected
from upstander import Detector

STARTERS, TINY, SITE = (expected(name, SECOND) for name in ("starters", "tiny", "finished"))
REAL = {"abs": 1e-3}


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    monkeypatch.setenv("UPSTANDER_PRECISION", "float32")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def verdicts(model):
    return list(map(asdict, Detector.load(model).predict(STARTERS["texts"])))


@pytest.mark.parametrize("name", ["starter-1", "starter-multilingual"])
def test_the_first_starters_read_markup_and_long_texts_as_they_did(name):
    assert_holds(verdicts(name), STARTERS[name.removesuffix("-1")], REAL)


def test_the_first_starter_keeps_its_calibration(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(SECOND / "config"))
    assert_holds(verdicts("starter-1"), STARTERS["calibrated"], REAL)


@pytest.mark.parametrize("name", ["on-starter", "on-shared"])
def test_a_personal_model(name):
    assert_holds(verdicts(SECOND / "personal" / name), STARTERS[name], REAL)


def test_a_federations_model_on_the_starter():
    assert_holds(verdicts(SECOND / "finished/server/model"), SITE["uncalibrated"]["model"], REAL)


@pytest.mark.parametrize("name", ["model", "personal"])
def test_a_sites_calibrated_models(name, tmp_path):
    site = shutil.copytree(SECOND / "finished/site-01", tmp_path / "site")
    assert_holds(verdicts(site / name), SITE["verdicts"][name], REAL)


@pytest.mark.parametrize("name", sorted(TINY.keys() - {"exports/int8"}))
def test_a_built_starter_and_the_exports_on_it(stored, name):
    assert_holds(verdicts(SECOND / name), TINY[name], SCORES)


def test_an_8_bit_export_gives_its_scores_as_nearly_as_processors_agree():
    then = [{key: v[key] for key in ("scores", "attributes")} for v in TINY["exports/int8"]]
    assert_holds(verdicts(SECOND / "exports/int8"), then, {"abs": 0.03})
