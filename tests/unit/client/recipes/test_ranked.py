"""The default plan, on two tiny starters with public bases."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.tiny import examples, messages
from upstander import Detector, UpstanderError
from upstander.provision.draft import Draft
from upstander.provision.resolve import resolve, with_sources
from upstander.reports.worth import measure
from upstander.simulation.experiment import Experiment
from upstander_client.privacy.clip import clipped_sum
from upstander_client.privacy.mechanism import Mechanism
from upstander_client.protocol.probe import Probe
from upstander_client.recipes import compile_recipe
from upstander_client.recipes.schedule import Schedule
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.model_folder import save_model
from upstander_common.plan.layout import Layout
from upstander_common.plan.newton import Newton
from upstander_common.wire.messages import Task
from upstander_detector.export.write import export
from upstander_detector.load import shared_model
from upstander_detector.model import starters
from upstander_detector.scorer import Scorer
from upstander_detector.torch.running import TorchRuntime

ROWS = messages(400)
TEXTS = [text for text, _ in ROWS[:12]]


@pytest.fixture(scope="module")
def draft(ranked_starters):
    given = f"model.members={ranked_starters}", "model.labels=none,rude", "federation.clients=2"
    fixed = "federation.participation=1", "federation.dropout=0"
    return lambda *settings: Draft.load(overrides=(*given, *fixed, *settings)).plan()


@pytest.fixture(scope="module")
def plan(draft):
    return resolve(draft("federation.rounds=6"))


@pytest.fixture(scope="module")
def recipe(plan):
    return compile_recipe(plan)


def random_weights(plan, adapters=0.3):
    layout = Layout(plan.resolved.tensors)
    vector = np.random.default_rng(0).normal(size=layout.size).astype("f")
    vector[layout.trained("heads") :] *= adapters
    return vector


def test_the_default_takes_local_steps_with_an_adapter_on_every_linear_layer(plan, recipe):
    assert (plan.strategy, plan.steps("heads"), plan.steps("adapters")) == ("fedprox", 3, 3)
    for member in recipe.ensemble.members:
        layers = member.encoder.layers.named_modules()
        assert {path for path, m in layers if isinstance(m, torch.nn.Linear)} == {*member.adapters}


def test_shared_noise_keeps_single_steps_and_other_choices_leave_the_basis(draft, tmp_path):
    shared = draft("privacy.mode=distributed", "federation.clients=5")
    assert (shared.strategy, shared.model.public_basis) == ("fedsgd", True)
    for setting in ("model.rank=2", "training.optimiser=adam", "model.public_basis=false"):
        assert not draft(setting).model.public_basis
    with pytest.raises(UpstanderError, match="set it to false"):
        draft("model.public_basis=true", "model.rank=2")
    (path := tmp_path / "plan.toml").write_text("[privacy]\nepsilon = 2\n")
    old = Draft.load(file=path).plan()
    assert (old.model.members, old.strategy, old.federation.rounds) == (("starter",), "fedsgd", 100)


def test_every_runtime_and_training_agree_and_the_attributes_stay_the_starters(
    plan, recipe, tmp_path
):
    stored = shared_model(plan, vector := random_weights(plan))
    fast, original = Scorer(stored), Scorer(stored, TorchRuntime(stored.weights, stock=True))
    found = fast.scores(TEXTS, by_all=True)
    for first_only in (False, True):
        expected = original.runtime.run(TEXTS, "logits", first_only)
        assert fast.runtime.run(TEXTS, "logits", first_only) == pytest.approx(expected, abs=2e-3)
    shard = recipe.shard(examples(ROWS[:12]))
    recipe.ensemble.load(vector)
    assert shard.scores() == pytest.approx(found.scores, abs=2e-3)
    bare = Scorer(shared_model(plan, random_weights(plan, 0))).scores(TEXTS, by_all=True)
    assert np.abs(bare.scores - found.scores).max() > 0.01
    assert bare.attributes == pytest.approx(found.attributes, abs=1e-5)
    save_model(tmp_path / "model", plan, vector)
    export(tmp_path / "model", tmp_path / "out", int8=False, with_calibration=False)
    ours, theirs = (Detector.load(tmp_path / name).predict(TEXTS) for name in ("model", "out"))
    assert [v.harm for v in ours] == pytest.approx([v.harm for v in theirs], abs=1e-4)


def test_a_report_holds_the_model_against_its_untrained_self(plan, tmp_path):
    save_model(tmp_path, plan, random_weights(plan))
    worth = measure(tmp_path, examples(ROWS))
    untrained = Scorer(shared_model(plan, 0 * random_weights(plan))).scores([t for t, _ in ROWS])
    area = roc_auc_score([label == "rude" for _, label in ROWS], untrained.scores[:, 1])
    assert worth.start.auc.value == pytest.approx(area, abs=0.005)
    assert worth.gain is not None


def test_a_personal_model_may_start_from_the_whole_of_the_defaults_starter():
    model = with_sources(Draft.load().plan()).model
    assert starters.under(model.members, model.revisions) == "starter-ensemble"
    assert starters.under(model.members[:1], model.revisions) == model.members[0]


def test_every_adapters_gradient_is_that_of_autograd_through_the_stock_encoder(plan, recipe):
    stock, found = compile_recipe(plan, stock=True), []
    for own in (recipe, stock):
        shard = own.shard(examples(ROWS[:1]))
        own.ensemble.load(random_weights(plan))
        adapters = [a.b.requires_grad_() for m in own.ensemble.members for a in m.adapters.values()]
        loss = own.gradients["adapters"].losses(shard, np.arange(1), np.arange(1))
        found.append(torch.autograd.grad(loss.sum(), adapters))
        [b.requires_grad_(False) for b in adapters]
    assert recipe.ensemble.members[0].packed and not stock.ensemble.members[0].packed
    for ours, theirs in zip(*found, strict=True):
        assert theirs.any()
        assert (ours - theirs).norm() <= 0.01 * theirs.norm() + 1e-9


def test_the_gradient_in_the_basis_is_the_slope_of_the_loss(plan, recipe):
    shard, vector = recipe.shard(examples(ROWS[:4])), random_weights(plan)
    recipe.ensemble.load(vector)
    gradient = clipped_sum(recipe.gradients["adapters"].query(shard), np.arange(4), 1e9)
    gradient[: recipe.ensemble.layout.trained("heads")] = 0

    def loss(step):
        recipe.ensemble.load((vector + step * gradient / np.linalg.norm(gradient)).astype("f"))
        with torch.no_grad():
            return float(recipe.gradients["adapters"].losses(shard, *[np.arange(4)] * 2).sum())

    assert (loss(0.05) - loss(-0.05)) / 0.1 == pytest.approx(np.linalg.norm(gradient), rel=0.05)


@pytest.mark.parametrize("phase", ["heads", "adapters"])
@pytest.mark.parametrize("rows", [0, 100, 1e13])
def test_whatever_size_the_server_states_one_message_moves_the_sum_by_at_most_the_clip(
    plan, recipe, phase, rows
):
    schedule = Schedule(plan, recipe, Task(phase=phase, rows=rows), np.ones(2))
    queries = (
        schedule._query(recipe.shard(examples(ROWS[:n])), 50 * random_weights(plan)) for n in (4, 5)
    )
    before, after = (clipped_sum(q, np.arange(len(q.units)), 1e-6) for q in queries)
    assert np.linalg.norm(after - before) <= 1e-6 * (1 + 1e-9)


def test_a_sites_update_is_as_noisy_as_it_was_booked(plan, recipe):
    schedule = Schedule(plan, recipe, Task(rows=1e4), np.array([1e4, 0]))
    mechanism, start = Mechanism.for_experiment(plan, bytes(32)), 0 * random_weights(plan)
    update = schedule.update(mechanism, lambda: recipe.shard([]), start).in_the_clear()
    expected = plan.resolved.noise.heads * plan.privacy.clip / np.sqrt(plan.steps("heads")) / 1e4
    assert update.std() == pytest.approx(expected, rel=0.15)


def test_noise_decides_how_many_directions_are_learnt_and_the_adapters_share(plan):
    small, large = (Newton(plan, "adapters", rows) for rows in (500, 5e6))
    assert small.adapters_share == 0 < 0.6 < large.adapters_share
    assert small.scales[0] / small.scales[60] > 3 * large.scales[0] / large.scales[60]


def test_a_small_federation_runs_no_encoder_for_its_adapters_and_leaves_them_still(
    plan, recipe, monkeypatch
):
    shard, start = recipe.shard(examples(ROWS)), 0 * random_weights(plan)
    for member in recipe.ensemble.members:
        monkeypatch.setattr(member, "resume", None)
    schedule = Schedule(plan, recipe, Task(phase="adapters", rows=500), np.array([200.0, 200]))
    update = schedule.update(Mechanism.for_experiment(plan, bytes(32)), lambda: shard, start)
    step = Newton(plan, "adapters", 500).step(update.in_the_clear(), start, start)
    heads = recipe.ensemble.layout.trained("heads")
    assert step[:heads].any() and not step[heads:].any()


def test_a_new_run_shrinks_towards_the_model_that_it_began_from(draft):
    plan = resolve(draft("training.public_examples=false", "federation.rounds=6"))
    newton, origin = Newton(plan, "heads", 100), random_weights(plan)
    nothing = np.zeros(len(newton.scales))
    assert not newton.step(nothing, origin, origin).any()
    assert (newton.step(nothing, origin + 1, origin) < 0).all()


def test_public_statistics_take_back_more_of_a_larger_change_in_harm(draft):
    def kept(size, anchored):
        plan = resolve(draft(f"training.public_examples={anchored}", "privacy.mode=off"))
        newton, weights = Newton(plan, "heads", 1e6), size * random_weights(plan, 0)
        after = weights[: len(newton.scales)] + newton.step(0 * newton.scales, weights, weights)
        return np.linalg.norm(after) / np.linalg.norm(weights)

    assert kept(3, "true") < 0.95 * kept(0.3, "true")
    assert kept(3, "false") == pytest.approx(1)


@pytest.mark.parametrize("mode", ["off", "distributed"])
def test_a_federation_learns(draft, mode):
    experiment = Experiment(data := examples(ROWS), FeatureCache(None))
    noise = ["privacy.epsilon=50"] * (mode != "off")
    plan = draft(f"privacy.mode={mode}", "federation.rounds=10", "federation.clients=3", *noise)
    weights = experiment.run(plan, [data[:100], data[100:200], data[200:300]], []).weights
    before, after = (experiment.scores(plan, w, data[300:]) for w in (0 * weights, weights))
    areas = [roc_auc_score(truth, scores[:, 1]) for truth, scores in (before, after)]
    assert areas[0] + 0.2 < areas[1]


def test_zero_among_several_numbers_is_not_taken_for_harmless(draft):
    with pytest.raises(UpstanderError, match=r"model\.harmless"):
        resolve(draft("model.labels=0,1,2"))


def test_adapters_too_small_to_be_run_do_not_make_the_probe_allow_less_time(plan, recipe):
    Probe(recipe).cost("heads", random_weights(plan, adapters=1e-6))
    assert recipe.ensemble.adapted
