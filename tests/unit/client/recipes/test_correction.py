"""A federation on top of a starter, here a tiny random one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.fitted import scores_of
from tests.tiny import examples, messages
from upstander import Detector, UpstanderError
from upstander.provision.draft import Draft
from upstander.simulation.experiment import Experiment
from upstander_client.privacy.clip import clipped_sum
from upstander_client.recipes import compile_recipe
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.model_folder import save_model
from upstander_common.plan.layout import Layout
from upstander_detector.local.personal import Labelling, Start, personalise
from upstander_server.aggregation.optimiser import step_size

TEXTS = [text for text, _ in messages(12)] + ["idiot and " * 60 + "end"]
OFF, THREE = "privacy.mode=off", "model.labels=none,rude,threat"


@pytest.fixture
def plan_on(make_plan, tiny_starter):
    return lambda *settings: make_plan(f"model.members={tiny_starter}", *settings)


def verdicts(tmp_path, plan, vector):
    save_model(tmp_path / "model", plan, vector.astype("f"))
    return Detector.load(tmp_path / "model").predict(TEXTS)


def test_untrained_it_is_the_starter_and_no_training_changes_its_attributes(
    plan_on, tiny_starter, tmp_path
):
    plan, expected = plan_on(OFF, THREE), Detector.load(tiny_starter).predict(TEXTS)
    size = Layout(plan.resolved.tensors).size
    untrained = verdicts(tmp_path, plan, np.zeros(size))
    trained = verdicts(tmp_path, plan, np.random.default_rng(0).normal(0, 3, size))
    for own, before, after in zip(expected, untrained, trained, strict=True):
        assert before.harm == pytest.approx(own.harm, abs=1e-5)
        assert after.harm != pytest.approx(own.harm, abs=1e-5)
        assert after.attributes == pytest.approx(own.attributes, abs=1e-5)


def test_a_verdict_keeps_its_share_of_the_change_in_harm_and_all_of_the_kinds(plan_on):
    odds, kinds = [], []
    for weight in (1, 0.6, 1e-9):
        ensemble = compile_recipe(plan_on(OFF, THREE, f"model.harm_weight={weight}")).ensemble
        ensemble.load(np.random.default_rng(0).normal(size=ensemble.layout.size).astype("f"))
        scores = scores_of(ensemble, TEXTS[:-1]).scores
        odds.append(np.log(scores[:, 1:].sum(1) / scores[:, 0]))
        kinds.append(scores[:, 1] / scores[:, 2])
    assert odds[1] == pytest.approx(0.6 * odds[0] + 0.4 * odds[2], abs=1e-4)
    assert kinds[1] == pytest.approx(kinds[0], rel=1e-3)


def test_training_sees_the_scores_that_a_verdict_gives(plan_on):
    recipe, data = compile_recipe(plan_on("privacy.noise_multiplier=9")), examples(messages(8))
    shard, ensemble = recipe.shard(data), recipe.ensemble
    ensemble.load(np.random.default_rng(0).normal(size=ensemble.layout.size).astype("f"))
    texts = [example.text for example in data]
    assert shard.scores() == pytest.approx(scores_of(ensemble, texts).scores, abs=2e-3)
    (member,), tokens = ensemble.members, ensemble.members[0].encoder.tokenise(texts)
    torch.testing.assert_close(
        member.encode(tokens)[0], member.encode_padded(tokens)[0], atol=1e-4, rtol=1e-4
    )


def test_the_noisier_the_run_the_less_noise_alone_may_move_the_model(plan_on):
    plan = plan_on("training.heads.step_size=10000")
    drifts = [step_size(plan, "heads", rows) / rows for rows in (30, 300, 30_000, 60_000)]
    assert drifts[0] == pytest.approx(drifts[1] / 10)
    assert drifts[1] < drifts[2] / 5
    assert drifts[2] == pytest.approx(drifts[3])


def pushes(recipe, label, own_labels=()):
    """Which way one example moves each of the head's rows."""
    shard = recipe.shard(data := examples([("you idiot", label)]))
    shard = shard.part(data, lambda rows: recipe.targets(rows, own_labels))
    gradient = clipped_sum(recipe.gradients["heads"].query(shard), np.arange(1), 1.0)
    return (-np.sign(gradient.reshape(recipe.ensemble.head.rows, -1)[:, -1].round(9))).tolist()


def test_a_sites_label_may_stand_for_a_set_or_answer_an_attribute(plan_on):
    meanings = ("abusive=harmful", "scary=threat,threat=yes", "tame=threat=no")
    recipe = compile_recipe(plan_on(OFF, THREE, *(f"model.meanings.{m}" for m in meanings)))
    assert pushes(recipe, "abusive") == [-1, 1, 1, 0]
    assert pushes(recipe, "rude|threat") == [-1, 1, 1, 0]
    assert pushes(recipe, "scary") == [-1, -1, 1, 1]
    assert pushes(recipe, "tame") == [0, 0, 0, -1]


def test_a_site_does_not_vote_against_a_label_that_it_never_looked_for(plan_on):
    recipe = compile_recipe(plan_on(OFF, THREE))
    assert pushes(recipe, "none") == [
        1,
        -1,
        -1,
    ]
    assert pushes(recipe, "none", ["none", "rude"]) == [1, -1, 0]
    assert pushes(recipe, "rude", ["rude"]) == [-1, 1, 0]
    assert pushes(recipe, "none", ["none"]) == [1, -1, -1]


def test_a_meaning_that_names_nothing_is_refused():
    with pytest.raises(UpstanderError, match="'nasty' is not one of the labels"):
        Draft.load(overrides=["model.meanings.abusive=nasty"]).plan()


def test_a_federation_learns_labels_and_an_attribute_that_the_starter_lacks(plan_on):
    rows = [(text, "scary" if label == "rude" else "calm") for text, label in messages(260)]
    meanings = ("scary=harmful,threat=yes", "calm=harmless,threat=no")
    settings = (OFF, "federation.clients=2", "federation.rounds=30", "model.tuning=none")
    plan = plan_on(
        *settings, "training.public_examples=false", *(f"model.meanings.{m}" for m in meanings)
    )
    experiment = Experiment(data := examples(rows), FeatureCache(None))
    weights = experiment.run(plan, [data[:100], data[100:200]], []).weights
    ensemble = experiment.prepared(plan)[0].ensemble
    ensemble.load(weights)
    found, truth = (
        scores_of(ensemble, [e.text for e in data[200:]]),
        [r[1] == "scary" for r in rows[200:]],
    )
    assert np.mean(found.scores.argmax(1) == truth) > 0.9
    assert np.mean((found.attributes[:, 3] > 0) == truth) > 0.9


def test_what_a_shared_model_remembers_of_a_message_is_not_taken_for_skill(plan_on):
    """The labels are random, so all that the model gains on its own messages is memory."""
    dice, settings = np.random.default_rng(0), ("federation.clients=1", "model.tuning=none")
    data = examples([(text, str(dice.choice(["none", "rude"]))) for text, _ in messages(80)])
    plan = plan_on(
        *settings,
        "privacy.epsilon=8",
        "training.public_examples=false",
        "training.heads.fade_above=1",
    )
    experiment = Experiment(data, FeatureCache(None))
    outcome, (recipe, _) = experiment.run(plan, [data], []), experiment.prepared(plan)
    labelling = Labelling(plan.model.labels, ("none",), recipe.targets(data))
    shared = Start.shared(outcome.plan, outcome.weights, len(data))
    flattered, fair = (
        personalise({"shared": start}, data, labelling).about.losses["shared"]
        for start in (replace(shared, memory=0), shared)
    )
    assert fair > max(flattered, np.log(2))


def test_prefixes_are_cached_only_if_they_are_read_again_and_change_no_gradient(plan_on, tmp_path):
    sums, sizes = [], []
    for rate in (0.1, 1):
        plan = plan_on("federation.rounds=30", f"training.adapters.sample_rate={rate}")
        recipe, cache = compile_recipe(plan), tmp_path / f"{rate}.sqlite"
        shard = recipe.shard(examples(messages(150)), FeatureCache(cache))
        ensemble = recipe.ensemble
        ensemble.load(np.random.default_rng(0).normal(size=ensemble.layout.size).astype("f"))
        sums.append(clipped_sum(recipe.gradients["adapters"].query(shard), np.arange(9), 1))
        sizes.append(cache.stat().st_size)
    assert np.array_equal(*sums) and sums[0][ensemble.layout.trained("heads") :].any()
    assert sizes[0] < sizes[1]


def test_adam_without_privacy_keeps_the_starters_verdict(plan_on, tiny_starter, tmp_path):
    plan = plan_on(OFF, "training.optimiser=adam", "federation.clients=1", "federation.rounds=2")
    expected = Detector.load(tiny_starter).predict(TEXTS)
    untrained = verdicts(tmp_path, plan, np.zeros(Layout(plan.resolved.tensors).size))
    assert [v.harm for v in untrained] == pytest.approx([v.harm for v in expected], abs=1e-5)
    data = examples(messages(40))
    assert Experiment(data, FeatureCache(None)).run(plan, [data], []).weights.any()


def test_a_kind_that_does_not_fit_the_plan_is_refused(plan_on):
    plan = plan_on(OFF, "model.head=cls")
    hostile = plan.model_copy(update={"model": plan.model.model_copy(update={"kind": "starters"})})
    with pytest.raises(UpstanderError, match="does not fit"):
        compile_recipe(hostile)


def test_the_starters_geometry_is_in_the_package_and_not_in_the_vector(make_plan):
    plan = make_plan("model.members=starter-1")
    assert {name.split(".")[1] for name in plan.resolved.tensors} == {"head", "adapter"}
    recipe = compile_recipe(plan)
    assert recipe.ensemble.head.weights["starter-1.whitening"].any()
    assert not len(recipe.centres(None))


def test_a_site_trains_on_what_its_model_reads(plan_on):
    (example,) = compile_recipe(plan_on(OFF)).usable(examples([("you **lo**ser", "rude")]))
    assert example.text == "you loser"
    assert example.unit == examples([("you **lo**ser", "rude")])[0].unit
