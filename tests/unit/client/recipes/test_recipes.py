import numpy as np
import pytest
import torch

from tests.tiny import DEBERTA_V3, examples, messages, save_encoder
from upstander.provision.draft import Draft
from upstander.provision.resolve import resolve
from upstander_client.recipes import compile_recipe
from upstander_client.recipes.papers.fitting import _best_cut
from upstander_client.training.cache import FeatureCache
from upstander_common.plan.layout import Layout
from upstander_detector.torch.ops import TorchOps
from upstander_detector.torch.papers.fusion import FittedFusion

ROWS = messages(500)
OFF, ROOMY = "privacy.mode=off", "federation.max_update_bytes=9000000"
GBLS = ("model.head=gbls", ROOMY)


@pytest.mark.parametrize(
    ("preset", "kind", "changes"),
    [
        ("deberta-gbls", "deberta-v2", DEBERTA_V3),
        ("distilbert-gbls", "distilbert", {}),
        ("tinybert-gbls", "bert", {"hidden_size": 312, "num_hidden_layers": 1}),
        ("paper-exact", "electra", {"embedding_size": 16}),
        ("sentiment-bert", "bert", {}),
        ("sentiment-adapters", "bert", {}),
    ],
)
def test_each_preset_takes_a_step_on_its_own_architecture(tmp_path, preset, kind, changes):
    from upstander.simulation.experiment import Experiment

    member, data = save_encoder(tmp_path / "member", kind, **changes), examples(ROWS[:40])
    settings = [f"model.members={member}", "federation.clients=1", "federation.rounds=2"]
    settings += [
        "model.labels=none,rude",
        "federation.dropout=0",
        "training.adapters.local_steps=2",
    ]
    plan = Draft.load(preset, overrides=settings).plan()
    outcome = Experiment(data, FeatureCache(None)).run(plan, [data], [])
    changed = compile_recipe(resolve(plan, seeded=True)).ensemble.layout.split(outcome.weights)
    inside = [t for name, t in changed.items() if name.split(".")[1] in ("weights", "adapter")]
    assert all(line["applied"] for line in outcome.rounds)
    assert np.mean([tensor.any() for tensor in inside]) > 0.8


def test_what_is_fitted_on_public_data_is_no_part_of_an_update(make_plan):
    layout = Layout(make_plan(OFF, *GBLS).resolved.tensors)
    marked = layout.split(np.arange(layout.size) >= layout.trained("adapters"))
    fixed = {name.partition(".")[2] for name, tensor in marked.items() if tensor.all()}
    assert fixed == {"centre", "dropped", "matrix"}


def test_two_unsure_members_outvote_a_sure_one_but_lose_to_its_logits():
    logits = [torch.tensor([[0.0, 0.2]]), torch.tensor([[0.0, 0.1]]), torch.tensor([[9.0, 0.0]])]
    for name, winner in (("vote", 1), ("weighted", 0)):
        settings = ["model.members=a,b,c", "model.labels=none,rude", f"model.fusion={name}"]
        fusion = FittedFusion(
            Draft.load(overrides=settings).plan().model, TorchOps(torch.device("cpu"))
        )
        assert fusion(logits).argmax() == winner


@pytest.mark.parametrize(("name", "ratio"), [("weighted", None), ("stacking", -1)])
def test_a_fitted_fusion_trusts_the_member_that_is_right(make_plan, monkeypatch, name, ratio):
    recipe = compile_recipe(make_plan(OFF, f"model.fusion={name}"))
    ensemble, shard = recipe.ensemble, recipe.shard(examples(ROWS[:200]))
    right = torch.eye(2)[shard.labels]
    good, bad = right.clone(), 1 - right
    good[:20], bad[-50:] = 1 - right[:20], right[-50:]
    monkeypatch.setattr(ensemble.head, "opinions", lambda _: [good, bad])
    start = np.zeros(ensemble.layout.size, np.float32)
    weights = recipe.fusion_change(shard, start) + ensemble.head.fusion.weights.numpy()
    first, second = (
        weights[0, i] - weights[1, i] - weights[0, i + 1] + weights[1, i + 1] for i in (0, 2)
    )
    assert second / first == pytest.approx(51 / 181) if ratio is None else second < 0 < first


def test_the_tuned_threshold_parts_the_labels_where_they_meet():
    logits = torch.tensor([[0.0, x] for x in (1, 2, 3, 5, 6)])
    assert _best_cut(logits, torch.tensor([0, 0, 0, 1, 1]), torch.tensor([True, False]), 0) == 4
