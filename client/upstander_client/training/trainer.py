"""DP-SGD on one shard: sample, clip, noise, step."""

import math

import numpy as np
from numpy.typing import NDArray

from upstander_client.model.ensemble import Ensemble
from upstander_client.privacy.clip import clipped_sum
from upstander_client.privacy.noise import Randomness
from upstander_client.training.gradients import unit_gradients
from upstander_client.training.shard import Shard
from upstander_common.events import one_release
from upstander_common.layout import Vector
from upstander_common.messages import Task
from upstander_common.plan import PhaseName, ResolvedPlan

# Public sentences in a step, on average. Their weight does not depend on it.
_PUBLIC_BATCH: dict[PhaseName, int] = {"heads": 128, "adapters": 12}


def count_deviation(plan: ResolvedPlan) -> float:
    """The noise in a shard size that is added up from a noised label count."""
    return plan.resolved.noise.count * math.sqrt(len(plan.model.labels))


class Trainer:
    """`size` comes from the noised label count. The true size is used for nothing but sampling."""

    def __init__(
        self,
        plan: ResolvedPlan,
        ensemble: Ensemble,
        shard: Shard,
        public: Shard | None,
        randomness: Randomness,
        size: float,
    ) -> None:
        self._plan, self._ensemble, self._randomness = plan, ensemble, randomness
        self._shard, self._public = shard, public
        self._size = max(size, 0.0)
        # A size within its own noise may be near zero, and dividing by that would blow noise up.
        self._clamped_size = max(size, 3 * count_deviation(plan), 1.0)

    def update(self, vector: Vector, task: Task) -> NDArray[np.float64]:
        """Guarantee: a function of the steps of `one_release` and of values that are public.

        It is the change to the weights or, when the noise is shared, one noised sum.
        """
        plan, phase = self._plan, task.phase
        if plan.privacy.mode == "distributed":
            return self.noised_sum(vector, phase)
        steps = plan.steps(phase)
        rate = task.step_size / steps
        expected_batch = plan.phase(phase).sample_rate * self._clamped_size
        change = np.zeros(self._ensemble.layout.trained(phase))
        for _ in range(steps):
            local = vector.copy()
            local[: len(change)] += change
            change -= rate * self.noised_sum(local, phase) / expected_batch
            # The exact step on μ/2·‖change‖², which is stable for any μ. Its gradient step is not.
            change /= 1 + rate * task.proximal_mu
        return change

    def noised_sum(self, vector: Vector, phase: PhaseName) -> NDArray[np.float64]:
        """Guarantee: one Poisson-sampled Gaussian mechanism. An empty batch is noise alone."""
        plan = self._plan
        event = one_release(plan, plan.resolved.noise, phase).alone()
        self._ensemble.load(vector)
        total = self._batch_sum(self._shard, event.sample_rate, phase)
        if self._public:
            batch = min(_PUBLIC_BATCH[phase], self._public.units)
            weight = plan.training.public_weight * event.sample_rate * self._size / batch
            total += weight * self._batch_sum(self._public, batch / self._public.units, phase)
        return self._randomness.add_noise(total, event.noise_multiplier * plan.privacy.clip)

    def _batch_sum(self, shard: Shard, rate: float, phase: PhaseName) -> NDArray[np.float64]:
        batch = self._randomness.poisson(shard.units, rate)
        rows = unit_gradients(self._ensemble, shard, batch, phase)
        return clipped_sum(rows, self._plan.privacy.clip, self._ensemble.layout.trained(phase))
