"""A site's part in one round: its optimiser, and the weight of each unit and of the public text.

Guarantee: all of it comes from the plan, the task and the noised label count.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from upstander_client.privacy.mechanism import Mechanism, Released, public_sum
from upstander_client.privacy.query import Query, Values
from upstander_client.recipes.minibatches import train_unclipped
from upstander_client.recipes.plain import Recipe
from upstander_client.training.optimisers import AdamDescent, Descent, NewtonDescent, Sum
from upstander_client.training.shard import Shard
from upstander_common.adam import Adam
from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.events import count_noise
from upstander_common.plan.layout import Vector
from upstander_common.plan.newton import Newton, deepest
from upstander_common.wire.messages import Task

# Public sentences in a step. Their weight does not depend on it.
_PUBLIC_BATCH: dict[PhaseName, int] = {"heads": 128, "adapters": 12}
# The commonest label counts for at least this, or a nearly absent one would silence the rest.
_LEAST_SHARE = 0.2


class Schedule:
    def __init__(self, plan: ResolvedPlan, recipe: Recipe, task: Task, counts: Values) -> None:
        self._plan, self._recipe, self._task, self._counts = plan, recipe, task, counts
        self._gradients = recipe.gradients[deepest(plan, task.phase, task.rows)]
        self._size = recipe.ensemble.layout.trained(task.phase)
        self._newton = Newton(plan, task.phase, task.rows) if plan.model.public_basis else None
        if self._newton:
            scales = self._newton.scales[: self._gradients.size]
            self._gradients = replace(self._gradients, scales=scales)
        self._rate = plan.phase(task.phase).sample_rate
        self._dice = np.random.default_rng([task.round, *counts.view(np.uint32)])

    def update(self, mechanism: Mechanism, shard: Callable[[], Shard], start: Vector) -> Released:
        if self._plan.unclipped:
            return mechanism.exact_update(
                self._task,
                lambda: train_unclipped(self._plan, self._recipe, shard(), start, self._task),
            )
        return mechanism.update(
            self._task, lambda at: self._query(shard(), at), self._optimiser(start)
        )

    def _query(self, shard: Shard, weights: Vector) -> Query:
        self._recipe.ensemble.load(weights)
        by_unit = None
        if self._plan.training.balance:
            clamped = self._counts.clip(min=max(_LEAST_SHARE * self._counts.max(), 1))
            by_unit = shard.by_unit((clamped.min() / clamped)[shard.labels])
        query = self._gradients.query(shard, by_unit)
        # Adapters that get no share of the clip are still noised, so the update keeps its shape.
        return replace(query, size=self._size) if self._newton else query

    def _optimiser(self, start: Vector) -> Sum:
        plan, task = self._plan, self._task
        shared = start, self._size, self._public_term
        if plan.privacy.mode == "distributed":
            return Sum(*shared)
        # A size within its own noise may be near zero, and dividing by that would blow noise up.
        batch = self._rate * max(self._counts.sum(), 3 * count_noise(plan), 1.0)
        if self._newton:
            steps = plan.steps(task.phase)
            return NewtonDescent(start, self._newton, batch, task.proximal_mu, steps)
        if plan.sites_use_adam:
            return AdamDescent(*shared, batch, task.proximal_mu, Adam(plan, task.phase))
        return Descent(*shared, batch, task.proximal_mu, task.step_size / plan.steps(task.phase))

    def _public_term(self, weights: Vector) -> Values | float:
        if (public := self._recipe.public_examples) is None:
            return 0.0
        self._recipe.ensemble.load(weights)
        batch = np.sort(self._dice.permutation(len(public))[: _PUBLIC_BATCH[self._task.phase]])
        weight = self._plan.training.public_weight * self._rate * max(self._counts.sum(), 0)
        query = self._recipe.public_gradients(self._task.phase).query(public)
        total = public_sum(query, batch, self._plan.privacy.clip)
        return float(weight / len(batch)) * total
