"""Two starters together: the mean of their log-odds, and the larger only where it may matter."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from tests.tiny import messages
from upstander import Detector
from upstander_detector.export.write import export
from upstander_detector.load import read_model
from upstander_detector.local.features import with_features
from upstander_detector.model import change, starters
from upstander_detector.model.heads.personal import PersonalHead
from upstander_detector.model.hub import locate
from upstander_detector.model.stored import Network, StoredModel
from upstander_detector.model.verdict import sigmoid
from upstander_detector.scorer import Scorer, open_model
from upstander_detector.torch.running import TorchRuntime

TEXTS = [text for text, _ in messages(40)]


@pytest.fixture(scope="module")
def pair(tmp_path_factory, tiny_starter, members):
    larger = shutil.copytree(tiny_starter, tmp_path_factory.mktemp("pair") / "larger")
    torch.manual_seed(1)
    change.write(larger / starters.WEIGHTS, {}, torch.nn.Linear(32, len(starters.OUTPUTS)))
    encoder = {"encoder": members[1], "encoder_revision": locate(members[1], None)[1]}
    manifest = starters.find(tiny_starter).manifest.model_copy(update=encoder)
    (larger / starters.MANIFEST).write_text(manifest.model_dump_json())
    return tiny_starter, larger


@pytest.fixture(scope="module")
def alone(pair):
    """Each starter's log-odds of harm, and then of each attribute."""
    return [log_odds(open_model(folder).scores(TEXTS)) for folder in pair]


@pytest.fixture(scope="module")
def ensemble(pair, alone):
    """The first starter finds about half of the texts clear of harm, and most clear of threats."""
    harm, threat = sigmoid(alone[0][:, [0, starters.OUTPUTS.index("threat")]]).T
    limits = np.quantile(harm, 0.51), np.quantile(threat, 0.76)
    share = (1 + max(limits)) / 2
    review = dict.fromkeys(("danger", "review"), limits[1] / share)
    described = starters.Ensemble(
        name="pair",
        members={str(folder): starters.find(folder).revision for folder in pair},
        threshold=0.999,
        review=limits[0] / share,
        dangers={"threat": review},
        clearly_allowed=share,
    )
    (folder := pair[1].with_name("ensemble")).mkdir()
    (folder / starters.ENSEMBLE).write_text(described.model_dump_json())
    return folder, harm < limits[0], threat < limits[1]


def log_odds(found):
    return np.column_stack([np.log(found.scores[:, 0] / found.scores[:, 1]), found.attributes])


def test_its_verdict_is_the_mean_of_its_starters_log_odds(ensemble, alone):
    found = log_odds(open_model(ensemble[0]).scores(TEXTS, by_all=True))
    assert np.abs(alone[0] - alone[1]).max(1).min() > 0.1
    assert found == pytest.approx(np.mean(alone, 0), abs=1e-5)


@pytest.mark.parametrize("way", ["onnx", "torch", "export"])
def test_the_first_decides_alone_what_it_clearly_allows(way, ensemble, alone, tmp_path):
    folder, harmless, safe = ensemble
    assert all(case.any() for case in (harmless & safe, harmless & ~safe, ~harmless & safe))
    if way == "export":
        export(folder, folder := tmp_path / "out", int8=False, with_calibration=False)
    stored = read_model(folder)
    runtime = TorchRuntime(stored.weights, torch.device("cpu"), True) if way == "torch" else None
    expected = np.where((harmless & safe)[:, None], alone[0], np.mean(alone, 0))
    assert log_odds(Scorer(stored, runtime).scores(TEXTS)) == pytest.approx(expected, abs=1e-4)


def test_no_verdict_depends_on_its_batch(ensemble):
    detector = Detector.load(ensemble[0])
    assert detector.predict(TEXTS) == [detector.predict(text)[0] for text in TEXTS]


@pytest.mark.parametrize("shift", [-8.0, 8.0])
def test_a_personal_models_correction_counts_in_what_is_clearly_allowed(shift, ensemble, alone):
    base = with_features(str(ensemble[0]), None)
    network, rules = base.weights, read_model(ensemble[0]).rules
    stated = replace(network.architecture, stated_rules=rules.model_copy(update={"dangers": {}}))
    width = Scorer(base).runtime.run(["a"], "features").shape[1] - len(starters.OUTPUTS) - 1
    correction = np.zeros((width + 3, 2), np.float32)
    correction[width, 0] = shift
    head = PersonalHead(base.labels, base.harmless, correction)
    network = Network(stated, network.plan, network.vector, head)
    own = Scorer(StoredModel("personal", "", "", base.labels, base.harmless, 0.999, network))
    deciding = alone[0] if shift < 0 else np.mean(alone, 0)
    assert log_odds(own.scores(TEXTS))[:, 0] == pytest.approx(deciding[:, 0] + shift, abs=1e-4)


def test_another_program_gets_every_members_verdict_from_an_export(ensemble, alone, tmp_path):
    export(ensemble[0], tmp_path / "out", int8=False, with_calibration=False)
    onnx.checker.check_model(graph := onnx.load(tmp_path / "out/model.onnx"), full_check=True)
    exported, feed = open_model(tmp_path / "out"), {}
    members = exported.stored.weights.manifest.members
    for member, tokeniser in zip(members, exported.runtime.reader.tokenisers, strict=True):
        ids = np.array(tokeniser.tokenise(TEXTS[:1]))
        feed |= dict(zip(member.inputs, (ids, np.ones_like(ids)), strict=True))
    (attributes,) = ReferenceEvaluator(graph).run(["attributes"], feed)
    assert attributes[0] == pytest.approx(np.mean(alone, 0)[0, 1:], abs=1e-4)
    assert [(used.domain, used.version) for used in graph.opset_import] == [("", 18)]
