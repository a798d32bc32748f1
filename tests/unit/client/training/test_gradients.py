import numpy as np
import pytest

from tests.tiny import ARCHITECTURES, examples, messages, save_encoder
from upstander_client.privacy.clip import clipped_sum
from upstander_client.privacy.mechanism import Mechanism
from upstander_client.protocol.participant import Participant
from upstander_client.recipes import compile_recipe
from upstander_client.recipes.schedule import Schedule
from upstander_client.training.gradients import Gradients
from upstander_common.wire.messages import Task

EXACT = ("privacy.mode=off", "federation.strategy=fedsgd", "training.adapters.sample_rate=1")
PRIVATE = ("privacy.noise_multiplier=50", *EXACT[1:])
ROOMY = "federation.max_update_bytes=9000000"
GBLS = ("model.head=gbls", ROOMY)
FULL = ("model.tuning=full", ROOMY)
LONG = ("you idiot so ugly " + " ".join(f"game {n}" for n in range(60)), "none")


class Bench:
    def __init__(self, plan, scale=0.3, stock=False):
        self.plan, self.recipe = plan, compile_recipe(plan, stock=stock)
        self.ensemble, self.layout = self.recipe.ensemble, self.recipe.ensemble.layout
        self.vector = np.random.default_rng(0).normal(0, scale, self.layout.size).astype("f")
        self.vector[self.layout.centres] = 0

    def shard(self, rows):
        shard = self.recipe.shard(examples(rows))
        self.ensemble.load(self.vector)
        return shard

    def sum(self, rows, phase, clip=None):
        query = self.recipe.gradients[phase].query(self.shard(rows))
        return clipped_sum(query, np.arange(len(query.units)), clip or self.plan.privacy.clip)

    def update(self, rows, counts, **task):
        shard = self.shard(rows)
        schedule = Schedule(self.plan, self.recipe, Task(**task), np.array(counts, float))
        mechanism = Mechanism.for_experiment(self.plan, bytes(32))
        return schedule.update(mechanism, lambda: shard, self.vector).in_the_clear()


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_architectures_gradient_is_the_slope_of_the_loss_and_is_clipped(
    tmp_path, make_plan, kind
):
    folder = save_encoder(tmp_path / "member", kind, **ARCHITECTURES[kind], initializer_range=0.2)
    bench, rows = Bench(make_plan(f"model.members={folder}", *EXACT), scale=1), messages(5)
    moved = bench.sum(rows, "adapters", 0.01) - bench.sum(rows[1:], "adapters", 0.01)
    assert np.linalg.norm(moved) == pytest.approx(0.01, rel=1e-9)
    gradient, shard = bench.sum(rows, "adapters", 1e9), bench.shard(rows)
    adapters = slice(bench.layout.trained("heads"), bench.layout.trained("adapters"))
    direction, length = np.zeros(bench.layout.size, "f"), np.linalg.norm(gradient[adapters])
    direction[adapters] = gradient[adapters] / length

    def loss(step):
        bench.ensemble.load(bench.vector + step * direction)
        return -np.log(shard.scores()[np.arange(5), shard.labels]).sum()

    assert (loss(0.03) - loss(-0.03)) / 0.06 == pytest.approx(length, rel=0.03)


@pytest.mark.parametrize("setting", ["model.fusion=mean", "model.fusion=vote"])
def test_the_formula_for_linear_heads_is_autograds_answer(make_plan, members, tmp_path, setting):
    # In another order than the vector's, and of unlike widths.
    mixed = [str(save_encoder(tmp_path / "wide", "bert", hidden_size=48)), *members[::-1]]
    bench = Bench(make_plan(*EXACT, setting, "privacy.unit=author", f"model.members={mixed}"))
    rows = [(*row, f"author {min(n, 4)}") for n, row in enumerate([*messages(9), LONG])]
    fast, by_formula = bench.recipe.gradients["heads"], bench.sum(rows, "heads", 0.3)
    bench.recipe.gradients["heads"] = Gradients(fast.tensors, fast.loss, below_heads=False)
    assert by_formula == pytest.approx(bench.sum(rows, "heads", 0.3), abs=1e-4)


@pytest.mark.parametrize("phase", ["heads", "adapters"])
@pytest.mark.parametrize("recipe", [(), GBLS, FULL], ids=["default", "gbls", "full"])
@pytest.mark.parametrize("scale", [0.05, 1e4])
def test_one_message_moves_the_sum_by_at_most_the_clip(make_plan, recipe, phase, scale):
    bench, rows = (
        Bench(make_plan(*recipe, *PRIVATE, "privacy.clip=0.001", seeded=True), scale),
        messages(12),
    )
    moved = np.linalg.norm(bench.sum([LONG, *rows], phase) - bench.sum(rows, phase))
    # With tame weights it moves by the whole clip, which so binds once over both members.
    assert (0.000999 if scale < 1 else 0) <= moved <= 0.001 * (1 + 1e-9)


def test_one_author_moves_the_sum_and_the_counts_by_at_most_one_clip(make_plan):
    bench = Bench(make_plan(*EXACT, "privacy.clip=0.01", "privacy.unit=author"))
    others = [(*row, f"author {n % 7}") for n, row in enumerate(messages(20))]
    prolific = [(*row, "prolific") for row in messages(30, seed=1)]
    cases = (others, prolific[:10] + others + prolific[10:])
    without, with_them = (bench.sum(rows, "adapters") for rows in cases)
    assert 0.005 < np.linalg.norm(with_them - without) <= 0.0100001
    site = Participant(bench.plan, bench.recipe, None, lambda: None)
    queries = (site._by_label(s.examples, s.targets) for s in map(bench.shard, cases))
    before, after = (clipped_sum(q, np.arange(len(q.units)), 1) for q in queries)
    assert np.abs(after - before).sum() == pytest.approx(1)


def test_the_divisor_is_the_expected_batch_and_not_the_true_one(make_plan):
    bench, rows = Bench(make_plan(*EXACT)), messages(20)
    change = bench.update(rows, [50, 0], step_size=2)
    assert change == pytest.approx(-2 * bench.sum(rows, "heads") / 50, rel=1e-3, abs=1e-8)


@pytest.mark.parametrize("mu", [0.5, 100])
def test_fedprox_settles_where_the_proximal_term_balances_the_gradient(make_plan, mu):
    bench = Bench(make_plan(*EXACT, "federation.strategy=fedprox", "training.heads.local_steps=20"))
    change = bench.update(messages(20), [20, 0], step_size=100, proximal_mu=mu)
    bench.vector[: len(change)] += change
    gradient = bench.sum(messages(20), "heads") / 20
    assert np.linalg.norm(gradient + mu * change) < 1e-3 * np.linalg.norm(gradient)


def test_public_sentences_add_a_term_that_does_not_depend_on_the_shard(make_plan, tiny_starter):
    bench, row = Bench(make_plan(*EXACT, f"model.members={tiny_starter}")), ("you idiot", "rude")
    alone, beside = (-100 * bench.update(rows, [100]) for rows in ([], [row]))
    assert np.linalg.norm(alone) > 0.001
    assert beside - bench.sum([row], "heads") == pytest.approx(alone, abs=1e-5)


def test_balancing_evens_the_labels_and_never_lengthens_a_gradient(make_plan):
    bench = Bench(make_plan(*EXACT, "training.balance=true", "privacy.clip=0.001"))

    def lengths(counts):
        rows = [("you idiot", "rude"), ("my friend", "none")]
        return [np.linalg.norm(bench.update([row], counts)) * sum(counts) / 0.001 for row in rows]

    assert lengths([300, 100]) == pytest.approx([1, 1 / 3], 1e-3)
    assert lengths([300, -40]) == pytest.approx([1, 0.2], 1e-3)


def test_a_private_gbls_has_no_batch_norm_and_an_unprotected_one_has(make_plan):
    private, published = (
        make_plan(*GBLS, mode, seeded=True)
        for mode in ("privacy.noise_multiplier=9", "privacy.mode=off")
    )
    assert not any("running" in name for name in private.resolved.tensors)
    assert sum("running" in name for name in published.resolved.tensors) == 8


def test_all_that_a_gradient_reaches_is_noised_while_the_gbls_waits(make_plan):
    bench = Bench(make_plan(*GBLS, *EXACT[1:], "privacy.noise_multiplier=9", seeded=True))
    sent, heads = bench.update(messages(5), [1000], phase="adapters"), bench.layout.trained("heads")
    assert not sent[:heads].any()
    assert 1000 * sent[heads:].std() == pytest.approx(9 * bench.plan.privacy.clip, rel=0.06)
