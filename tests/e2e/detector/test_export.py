import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from tokenizers import Tokenizer

from tests.fitted import save_fitted
from tests.tiny import DEBERTA_V3, messages, save_encoder
from upstander import Detector, UpstanderError
from upstander_common.formats.model_folder import save_model
from upstander_common.plan.layout import Layout
from upstander_detector.evaluation.calibration import save_calibration
from upstander_detector.export.write import export
from upstander_detector.scorer import open_model

TEXTS = [text for text, _ in messages(40, seed=1)]
TEXTS += ["", "?", "[SEP] [PAD] idiot", "STUUUPID 😂", "中文" * 300, " ".join(TEXTS)]
WITHOUT_TORCH = """
import dataclasses, json, sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("torch", "transformers", "opacus", "captum", "onnx"):
            raise ModuleNotFoundError(name, name=name)

def no_network(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo")

sys.meta_path.insert(0, Absent())
sys.addaudithook(no_network)
import os
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
from upstander import Detector, UpstanderError
from upstander.cli import measure, detect
from upstander.verdicts import calibrate as calibrating
from upstander.verdicts import scoring
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
detector, texts = Detector.load(sys.argv[1]), json.load(sys.stdin)
results = [*detector.predict(texts), detector.explain(texts[0])]
try:
    Detector.load(sys.argv[2]).explain(texts[0], "ig")
    sys.exit("Gradients were taken without torch.")
except UpstanderError as error:
    assert "needs torch" in str(error)
print(json.dumps([dataclasses.asdict(result) for result in results]))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory, make_plan):
    folder = save_fitted(tmp_path_factory.mktemp("exported") / "model", make_plan())
    own = {"temperature": 1.234, "review": 0.123, "flag": 0.876}
    save_calibration(folder, Detector.load(folder).calibration.model_copy(update=own))
    return folder


@pytest.fixture(scope="module")
def exported(model):
    export(model, model.parent / "onnx", int8=False, with_calibration=True)
    return model.parent / "onnx"


@pytest.fixture(scope="module")
def int8(model):
    export(model, model.parent / "int8", int8=True, with_calibration=False)
    return model.parent / "int8"


def test_an_export_gives_the_originals_answers_without_torch_or_a_network(model, exported):
    command = [sys.executable, "-c", WITHOUT_TORCH, exported, model]
    run = subprocess.run(command, input=json.dumps(TEXTS), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    *verdicts, explanation = json.loads(run.stdout)
    original = Detector.load(model)
    for found, expected in zip(verdicts, map(asdict, original.predict(TEXTS)), strict=True):
        for nested in ("scores", "attributes", "dangers"):
            assert found.pop(nested) == pytest.approx(expected.pop(nested), abs=1e-4)
        assert found == pytest.approx(expected, abs=1e-4)
    weights = {word.word: word.weight for word in original.explain(TEXTS[0]).words}
    assert {w["word"]: w["weight"] for w in explanation["words"]} == pytest.approx(
        weights, abs=1e-3
    )


def test_int8_is_close_and_a_score_does_not_depend_on_its_neighbours(model, int8, exported):
    detector = Detector.load(int8)
    together = detector.predict(TEXTS)
    assert together == [detector.predict(text)[0] for text in TEXTS]
    original = Detector.load(model)
    original.calibration = detector.calibration
    gaps = [a.harm - b.harm for a, b in zip(together, original.predict(TEXTS), strict=True)]
    assert 0 < np.abs(gaps).max() < 0.05
    products = [numpy_helper.to_array(t) for t in weights_of(int8) if t.dims[:1] == [32]]
    assert max(np.abs(levels).max() for levels in products if levels.dtype == np.int8) == 64


def weights_of(folder):
    graph = onnx.load(folder / "model.onnx").graph
    (scan,) = (node for node in graph.node if node.op_type == "Scan")
    return [*graph.initializer, *helper.get_node_attr_value(scan, "body").initializer]


def test_another_program_may_give_the_graph_a_padded_batch(int8):
    session, feed = onnxruntime.InferenceSession(int8 / "model.onnx"), {}
    for name in ("bert", "distilbert"):
        tokeniser = Tokenizer.from_file(str(int8 / f"{name}.tokenizer.json"))
        tokeniser.enable_padding()
        rows = tokeniser.encode_batch(TEXTS[:9])
        feed[f"{name}.input_ids"] = np.array([row.ids for row in rows])
        feed[f"{name}.attention_mask"] = np.array([row.attention_mask for row in rows])
    (logits,) = session.run(["logits"], feed)
    assert np.array_equal(logits, open_model(int8).runtime.run(TEXTS[:9], "logits"))


def test_a_model_that_only_torch_runs_is_exported_too(make_plan, tmp_path):
    member = save_encoder(tmp_path / "m", "deberta-v2", num_hidden_layers=1, **DEBERTA_V3)
    settings = "model.head=gbls", "privacy.mode=off", "federation.max_update_bytes=9000000"
    plan = make_plan(f"model.members={member}", *settings)
    size = Layout(plan.resolved.tensors).size
    save_model(tmp_path / "model", plan, np.random.default_rng(0).normal(0, 0.02, size).astype("f"))
    agreement = export(tmp_path / "model", tmp_path / "out", int8=True, with_calibration=False)
    assert 0 < agreement.largest_gap < 0.05
    assert b".py" not in (tmp_path / "out/model.onnx").read_bytes()


def test_a_sites_calibration_enters_an_export_only_on_request(exported, int8):
    for folder, included in ((exported, True), (int8, False)):
        assert ("0.876" in (folder / "format.json").read_text()) == included
        assert ("no ε covers" in (folder / "README.md").read_text()) == included
        assert Detector.load(folder).calibration.temperature == (1.234 if included else 1)


def test_the_graph_is_valid(exported):
    onnx.checker.check_model(exported / "model.onnx")
    assert {node.domain for node in onnx.load(exported / "model.onnx").graph.node} == {""}


def test_a_damaged_mixed_or_newer_export_is_refused(exported, int8, tmp_path):
    graph, words = ((exported / n).read_bytes() for n in ("model.onnx", "bert.tokenizer.json"))
    weights = max((t.raw_data for t in weights_of(exported)), key=len)
    faults = [
        ("model.onnx", graph.replace(weights, bytes(len(weights))), "checksum"),
        ("bert.tokenizer.json", words.replace(b'"idiot"', b'"idiom"'), "checksum"),
        ("model.onnx", b"junk", "damaged"),
        ("model.onnx", (int8 / "model.onnx").read_bytes(), "another export"),
        ("bert.tokenizer.json", b"{", "damaged"),
        ("format.json", b"[]", "damaged"),
        ("format.json", b'{"format_version": 2}', "Upgrade"),
    ]
    for name, content, cause in faults:
        copy = shutil.copytree(exported, tmp_path / "copy", dirs_exist_ok=True)
        (copy / name).write_bytes(content)
        with pytest.raises(UpstanderError, match=cause):
            Detector.load(copy)


def test_what_an_export_cannot_do_is_refused(model, exported, tmp_path):
    with pytest.raises(UpstanderError, match="no gradients"):
        Detector.load(exported).explain("you idiot", "ig")
    with pytest.raises(UpstanderError, match="an export already"):
        export(exported, tmp_path / "out", False, False)
    with pytest.raises(UpstanderError, match="already in use"):
        export(model, exported, False, False)
    with pytest.raises(UpstanderError, match="calibrate first"):
        export(shutil.copytree(model, tmp_path / "model"), tmp_path / "out", False, True)


def test_a_graph_that_disagrees_with_its_model_is_not_kept(model, int8, tmp_path, monkeypatch):
    graph = (int8 / "model.onnx").read_bytes()
    named = onnx.load_from_string(graph)
    helper.set_model_props(named, {"fingerprint": open_model(model).stored.fingerprint})
    monkeypatch.setattr(
        "upstander_detector.export.write.exported_graph", lambda *_: named.SerializeToString()
    )
    with pytest.raises(UpstanderError, match="was not kept"):
        export(model, tmp_path / "out", False, False)
    assert not any(tmp_path.iterdir())
