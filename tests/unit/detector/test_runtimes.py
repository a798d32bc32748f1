"""ONNX Runtime, an export and torch give the same scores, for every kind of model."""

import json
import shutil
import threading

import numpy as np
import onnx
import pytest
import torch

from tests.tiny import ARCHITECTURES, messages, save_encoder
from upstander import Detector, UpstanderError
from upstander_client.recipes import compile_recipe
from upstander_common.formats.model_folder import save_model
from upstander_common.plan import Plan
from upstander_common.task import SOSNET
from upstander_detector.load import read_model
from upstander_detector.model import cores, starters
from upstander_detector.model.compute import DEVICE, PRECISION
from upstander_detector.model.heads.personal import PersonalHead
from upstander_detector.model.stored import Network, StoredModel
from upstander_detector.onnx.assembly import Assembly
from upstander_detector.onnx.running import OnnxRuntime, graph_of
from upstander_detector.scorer import Scorer, open_model
from upstander_detector.torch.running import TorchRuntime

CPU = torch.device("cpu")
TEXTS = [text for text, _ in messages(12)]
TEXTS += ["", "?", "[SEP] Idiot idiot [PAD]", "Crème brûlée 中文", " ".join(TEXTS * 2)]


def random_model(members, personal=None, spread=1.0, **model):
    """Every weight is far from zero, so that leaving any part out changes the scores."""
    model = {"members": list(map(str, members)), "labels": ["none", "rude", "cruel"], **model}
    plan = Plan.parse({"model": model, "training": {"public_examples": True}}, "a test")
    ensemble, dice = compile_recipe(plan, CPU).ensemble, np.random.default_rng(0)
    vector = dice.normal(size=ensemble.layout.size).astype(np.float32) * spread
    vector[ensemble.layout.centres] *= 0.1 / spread
    labels, harmless = personal or (plan.model.labels, plan.model.harmless_labels)
    rows = sum(ensemble.input_widths[:-1]) + 1 + len(labels)
    correction = dice.normal(size=(rows, len(labels))).astype(np.float32) if personal else None
    network = Network.of(plan, vector, personal and PersonalHead(labels, harmless, correction))
    return StoredModel("shared", "", "", labels, harmless, 0.5, network)


def assert_agree(stored):
    fused = Scorer(stored, OnnxRuntime(stored.weights))
    original = Scorer(stored, TorchRuntime(stored.weights, CPU, stock=True))
    found, expected = fused.scores(TEXTS), original.scores(TEXTS)
    assert found.scores == pytest.approx(expected.scores, abs=1e-4)
    assert found.windows == expected.windows
    for output in ("pooled", "features", "logits"):
        values = original.runtime.run(expected.windows, output)
        assert fused.runtime.run(expected.windows, output) == pytest.approx(values, 1e-4, 3e-4)
    assert np.ptp(values[:, 0]) > 0.01


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta", "electra"])
def test_each_architecture_of_the_family(kind, tmp_path):
    member = save_encoder(tmp_path / kind, kind, initializer_range=0.2, **ARCHITECTURES[kind])
    assert_agree(random_model([member], layers=[0, 1, -1]))


def test_a_starter_by_itself_is_a_valid_graph(tiny_starter):
    assert_agree(stored := read_model(tiny_starter))
    onnx.checker.check_model(graph_of(Assembly(stored.weights), None), full_check=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "starters"},
        {"harm_weight": 0.7, "meanings": {"menace": ["rude", "threat=yes"]}},
        {"harmless": [], "tuning": "none", "layers": [1], "max_tokens": 16},
        {"spread": 1e4},
        {"personal": (("cruel", "none", "rude"), ("none",))},
        {"personal": (("a", "fine", "b"), ("fine",))},
        {"personal": (("rude", "cruel"), ())},
    ],
)
def test_a_model_on_a_starter(settings, members, tiny_starter):
    assert_agree(random_model([members[1], tiny_starter], **settings))


def test_a_model_with_a_judge(members):
    assert_agree(random_model(members, labels=list(SOSNET)))


def test_a_tokenisers_settings_outrank_its_file_as_in_training(members, tmp_path):
    member = shutil.copytree(members[0], tmp_path / "cased")
    settings = json.loads((path := member / "tokenizer_config.json").read_text())
    path.write_text(json.dumps(settings | {"do_lower_case": False}))
    assert_agree(random_model([member]))


def saved(folder, plan):
    save_model(folder, plan, compile_recipe(plan, CPU).ensemble.values())
    return folder


def test_what_the_graph_lacks_is_left_to_torch(make_plan, tmp_path):
    other = save_encoder(tmp_path / "mpnet", "mpnet")
    plans = {(): OnnxRuntime} | dict.fromkeys(
        [(f"model.members={other}",), ("model.head=cls",)], TorchRuntime
    )
    for overrides, kind in plans.items():
        assert type(open_model(saved(tmp_path / "model", make_plan(*overrides))).runtime) is kind


def test_a_damaged_encoder_is_named(members, tmp_path):
    stored = random_model([member := shutil.copytree(members[0], tmp_path / "cut")])
    weights = member / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:20_000])
    with pytest.raises(UpstanderError, match="cannot be loaded as an encoder"):
        Scorer(stored)


def test_the_starter_in_8_bits_is_close_and_no_score_depends_on_its_batch(monkeypatch):
    detector = Detector.load()
    together = detector.predict(TEXTS)
    assert together == [detector.predict(text)[0] for text in TEXTS]
    assert together == detector.predict(reversed(TEXTS))[::-1]
    monkeypatch.setenv(PRECISION, "float32")
    assert_agree(read_model(starters.folder_of(None)))
    gaps = [a.harm - b.harm for a, b in zip(together, Detector.load().predict(TEXTS), strict=True)]
    assert 0 < np.abs(gaps).mean() < 0.02


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_device_that_is_not_there_is_refused(cli, tiny_starter, monkeypatch):
    monkeypatch.setenv(DEVICE, "auto")
    status, _, error = cli("predict", "--model", tiny_starter, "--device", "cuda", "hello")
    assert (status, "finds no cuda device" in error) == (1, True)
    assert cli("predict", "--model", tiny_starter, "--device", "cpu", "hello")[0] == 0
    monkeypatch.setenv(DEVICE, "tpu")
    assert "must be auto, cpu, cuda or mps" in cli("predict", "--model", tiny_starter, "hi")[2]


def test_a_gpu_too_small_for_the_model_is_a_message(cli, tiny_starter, monkeypatch):
    def full(*_):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)")

    monkeypatch.setenv(DEVICE, "mps")
    monkeypatch.setattr("upstander_detector.scorer.with_torch", full)
    status, _, error = cli("predict", "--model", tiny_starter, "hello")
    assert (status, error) == (
        1,
        "Error: the GPU ran out of memory. Free some, or use --device cpu.\n",
    )


def test_shared_work_keeps_its_order_and_never_waits_behind_other_work():
    release = threading.Event()
    slow = threading.Thread(target=cores.shared_out, args=(release.wait, [60] * 20))
    slow.start()
    try:
        nested = cores.shared_out(lambda n: sum(cores.shared_out(abs, range(n))), range(50))
        assert slow.is_alive()
    finally:
        release.set()
        slow.join()
    assert nested == [sum(range(n)) for n in range(50)]
    with pytest.raises(ZeroDivisionError):
        cores.shared_out(lambda n: 1 / n, range(-50, 50))
