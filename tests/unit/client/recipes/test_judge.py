import numpy as np
import pytest
import torch

from benchmarks import fairness
from tests.tiny import messages
from upstander import Detector
from upstander_client.recipes import compile_recipe
from upstander_client.recipes.legacy_judge import Judge, settle
from upstander_common.formats.model_folder import save_model
from upstander_common.task import SOSNET
from upstander_common.wire.messages import Ask
from upstander_detector.export.write import export
from upstander_detector.sentences import frames
from upstander_detector.text.normalise import normalise

LABELS = f"model.labels={list(SOSNET)}"
HARMLESS = torch.tensor([True, False, False])


def test_the_deferred_probability_is_parted_by_the_judge_and_then_by_the_heads():
    outputs = torch.tensor([[0.1, 0.3, 0.1, 0.25]]).log()
    settled = settle(
        outputs, torch.tensor([2.0]).log(), torch.tensor([0.8]).logit(), HARMLESS
    ).softmax(1)
    assert settled[0].tolist() == pytest.approx([0.1 + 0.1, 0.3 + 0.3, 0.1 + 0.1])


def test_heads_that_do_not_defer_are_left_as_they_are():
    outputs = torch.tensor([[1.0, 2.0, 3.0, -60.0]])
    assert settle(outputs, torch.zeros(1), torch.tensor([9.0]), HARMLESS)[
        0
    ].tolist() == pytest.approx([1, 2, 3])


def test_the_judge_learns_what_no_linear_head_could():
    dice = torch.Generator().manual_seed(0)
    signs = torch.randint(2, (1200, 2), generator=dice) * 2 - 1
    pooled = [signs[:, [i]] + torch.randn(1200, 16, generator=dice) / 3 for i in (0, 1)]
    hostile, judge = signs[:, 0] != signs[:, 1], Judge([16, 16], HARMLESS)
    for name, values in judge.fitted([p[:1000] for p in pooled], hostile[:1000], 0).items():
        judge.tensors()[name].copy_(values)
    assert ((judge.evidence(pooled)[:, 0] > 0) == hostile)[1000:].float().mean() > 0.95


def test_only_a_plan_with_sosnets_labels_and_public_examples_has_a_judge(make_plan):
    assert "judge.pull" in make_plan(LABELS).resolved.tensors
    assert "judge.pull" not in make_plan(LABELS, "training.public_examples=false").resolved.tensors
    assert "judge.pull" not in make_plan().resolved.tensors


def test_no_groups_name_predicts_hostility_in_the_public_sentences():
    sentences = frames.public_sentences()
    for group in frames.read(frames.GROUPS):
        hostile = [h for text, h in sentences.items() if group["they"] in text]
        assert 0.25 < np.mean(hostile) < 0.65, group


def test_the_benchmarks_sentences_and_new_groups_are_not_trained_on():
    trained = {text.rstrip(".!").lower() for text in frames.public_sentences()}
    rows = [row for half in (0, 1) for rows in fairness.written(half).values() for row in rows]
    assert not trained & {normalise(text).text.rstrip(".!").lower() for text, _ in rows}
    for group in frames.read(fairness.NEW_GROUPS):
        assert not [text for text in trained if group["they"].lower() in text]


def test_a_private_sites_judge_does_not_depend_on_its_data(federation):
    fed, answers = federation(LABELS), []
    public = [(text, "age") for text in list(frames.public_sentences())[::40]]
    for name, rows in (("site-01", public), ("site-02", [])):
        with fed.site(rows, name) as ask:
            answers.append(ask(Ask.CENTRE))
    assert answers[0].tobytes() == answers[1].tobytes()
    vector = np.zeros(fed.layout.size, np.float32)
    vector[fed.layout.centres] = answers[0]
    assert all(
        fed.layout.split(vector)[f"judge.{n}"].any() for n in ("centre", "hidden", "output", "pull")
    )


def test_exports_and_gradients_go_through_the_judge(make_plan, tmp_path):
    plan, texts = make_plan(LABELS), [text for text, _ in messages(20)]
    ensemble = compile_recipe(plan).ensemble
    vector = np.random.default_rng(0).normal(size=ensemble.layout.size).astype(np.float32)
    vector[ensemble.layout.centres] /= 5
    save_model(tmp_path / "model", plan, vector)
    ensemble.layout.split(vector)["judge.output"][-1] += 3
    save_model(tmp_path / "harsher", plan, vector)
    export(tmp_path / "model", tmp_path / "export", int8=False, with_calibration=False)
    harm = {
        name: np.array([v.harm for v in Detector.load(tmp_path / name).predict(texts)])
        for name in ("model", "harsher", "export")
    }
    assert (harm["harsher"] > harm["model"] + 0.001).all()
    assert harm["export"] == pytest.approx(harm["model"], abs=1e-4)
    assert Detector.load(tmp_path / "model").explain(texts[0], "ig").completeness_error <= 0.05
