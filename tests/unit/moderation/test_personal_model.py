from contextlib import closing
from unittest.mock import Mock

from tests.harness import edited, until
from upstander_detector.evaluation.calibration import Calibration
from upstander_detector.model.personal_folder import About
from upstander_moderation.metrics import Metrics
from upstander_moderation.scoring import live


def test_a_personal_model_serves_while_it_fits_the_shared_one(make_plan, tmp_path, monkeypatch):
    def unloaded(folder, *_):
        return Mock(folder=folder, calibration=Calibration(model="0" * 16, review=0.25, flag=0.5))

    monkeypatch.setattr(live, "Model", unloaded)
    monkeypatch.setattr(live, "_TICK_MILLISECONDS", 50)
    plan, model, personal = make_plan(), tmp_path / "model", tmp_path / "personal"
    for folder in (model, personal):
        folder.mkdir()
    plan.write(model / "plan.toml")
    with closing(live.LiveModel(model, Metrics())) as serving:
        assert serving.model.folder == model
        fit = {"rows": 1, "start": "shared", "freedom": 0, "losses": {}}
        labels = {"labels": ("none", "rude"), "harmless": ("none",)}
        About(**fit, **labels, shared_run=plan.resolved.run).write(personal / "personal.toml")
        until(lambda: serving.model.folder == personal)
        with closing(live.LiveModel(model, Metrics(), shared=True)) as opted_out:
            assert opted_out.model.folder == model
        edited(plan, resolved={"run": "0" * 16}).write(model / "plan.toml")
        until(lambda: serving.model.folder == model)
