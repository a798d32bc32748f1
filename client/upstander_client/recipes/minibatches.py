"""Ordinary fine-tuning, for plans with privacy off: epochs of minibatches, with nothing clipped."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from upstander_client.recipes.plain import Recipe
from upstander_client.training.features import blocks
from upstander_client.training.gradients import learning
from upstander_client.training.rows import Indices
from upstander_client.training.shard import Shard
from upstander_common.adam import BETAS, WEIGHT_DECAY, learning_rate
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.wire.messages import Task
from upstander_detector.torch.device import mixed_precision

# Batches are made by length within this many, which leaves them random and nearly free of padding.
_SORTED_TOGETHER = 16


def train_unclipped(
    plan: ResolvedPlan, recipe: Recipe, shard: Shard, vector: Vector, task: Task
) -> NDArray[np.float64]:
    """The change to the weights. There is no guarantee."""
    phase, features, ensemble = task.phase, shard.features, recipe.ensemble
    whole = recipe.tunes_whole(phase)
    ensemble.load(vector)
    before, windows = ensemble.values(), shard.deciding_windows(np.arange(len(shard)))
    gradients = recipe.gradients[phase]
    random = np.random.default_rng([plan.seed, task.round, len(shard)])
    if phase == "heads":
        for block in blocks(windows):
            features.kept(block)  # Before dropout and batch norm are turned on.
    training = torch.nn.ModuleList(recipe.modules(phase))
    with learning(gradients.tensors.values()) as parameters, torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**62)))
        by_rate: dict[float, list[torch.Tensor]] = {}
        for name, tensor in gradients.tensors.items():
            if tensor.requires_grad:
                by_rate.setdefault(learning_rate(plan, phase, name), []).append(tensor)
        groups = [{"params": tensors, "lr": rate} for rate, tensors in by_rate.items()]
        decay = WEIGHT_DECAY if plan.optimiser == "adamw" else 0.0
        optimiser = torch.optim.AdamW(groups, betas=BETAS, weight_decay=decay, fused=True)
        anchors = [p.detach().clone() for p in parameters] if task.proximal_mu else []
        try:
            training.train()
            for batch in _batches(plan, task, shard, windows, whole, random):
                targets = torch.from_numpy(shard.targets[batch]).to(ensemble.device)
                with mixed_precision(ensemble.device, whole or ensemble.device.type == "cuda"):
                    inputs = (features.kept if phase == "heads" else features.fresh)(windows[batch])
                optimiser.zero_grad()
                losses = gradients.loss([x.float() for x in inputs], targets)
                losses.mean().backward()
                for parameter, anchor in zip(parameters, anchors, strict=False):
                    if parameter.grad is not None:
                        parameter.grad.add_(parameter.detach() - anchor, alpha=task.proximal_mu)
                optimiser.step()
        finally:
            training.eval()
    del optimiser, anchors
    np.subtract(ensemble.values(), before, out=before)
    ensemble.load(vector)
    return before[: ensemble.layout.trained(phase)].astype(np.float64)


def _batches(
    plan: ResolvedPlan,
    task: Task,
    shard: Shard,
    windows: Indices,
    padded: bool,
    random: np.random.Generator,
) -> Iterator[Indices]:
    """With `training.balance`, each label is drawn as often as any other, with repeats."""
    size, count = plan.training.batch_size, len(shard)
    for _ in range(plan.phase(task.phase).epochs if count else 0):
        order = random.permutation(count)
        if plan.training.balance:
            odds = 1 / np.bincount(shard.labels)[shard.labels]
            order = random.choice(count, count, p=odds / odds.sum())
        for pool in blocks(order, size * _SORTED_TOGETHER):
            if padded:
                pool = pool[shard.features.lengths[windows[pool]].argsort(kind="stable")]
            batches = list(blocks(pool, size))
            yield from (batches[i] for i in random.permutation(len(batches)))
