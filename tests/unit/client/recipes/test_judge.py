"""No new judge is fitted. A stored one still answers, and can be trained from."""

import numpy as np
import pytest

from tests.tiny import examples, messages
from upstander_client.privacy.clip import clipped_sum
from upstander_client.recipes import compile_recipe
from upstander_common.plan import Plan
from upstander_common.task import SOSNET
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.heads.judged import JudgedHead
from upstander_detector.model.ops import NumpyOps
from upstander_detector.model.pooling import Blocks


def stored_plan(members):
    return Plan.parse({"model": {"members": members, "labels": SOSNET}}, "a test")


def test_the_deferred_probability_is_parted_by_the_judge_and_then_by_the_heads(monkeypatch):
    head = JudgedHead(Architecture.of(stored_plan(["a"])), [Blocks([1], [4], False)], NumpyOps())
    outputs = np.log([[0.2, 0.1, 0.05, 0.1, 0.05, 0.25]])
    monkeypatch.setattr(head, "opinions", lambda _: [outputs])
    head.weights["judge.pull"] = np.log([2.0])
    found = np.exp(head.logits([np.log([[4.0]])]))
    assert found[0] == pytest.approx([0.4, 0.2, 0.1, 0.2, 0.1])


def test_no_new_plan_has_a_judge(make_plan):
    assert "judge.pull" not in make_plan(f"model.labels={list(SOSNET)}").resolved.tensors


def test_a_stored_judges_heads_learn_to_defer_on_public_sentences_alone(members, monkeypatch):
    monkeypatch.setattr("upstander_client.recipes.plain._EVERY", 500)
    recipe = compile_recipe(stored_plan(members[:1]))
    own = recipe.shard(examples([(text, "age") for text, _ in messages(3)]))
    for shard, push in ((own, 1), (recipe.public_examples, -1)):
        gradient = clipped_sum(recipe.gradients["heads"].query(shard), np.arange(3), 1.0)
        assert np.sign(gradient[-1]) == push
