"""Adding up the sites' updates, and how long an honest one can be."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from upstander_common.adam import LONGEST_STEP, learning_rate
from upstander_common.plan import PhaseName, Plan, ResolvedPlan
from upstander_common.plan.events import count_noise, one_release
from upstander_common.plan.layout import Vector

# Standard deviations allowed for each random part of an honest update.
_DEVIATIONS = 5
_ROUNDING = 1.05
_COLUMNS_AT_ONCE = 16_384


def reach(plan: ResolvedPlan, phase: PhaseName, rate: float, size: int) -> float:
    """The furthest that a site's data can move the model in a round, without the noise. That is
    with every example's gradient at the clip, and pointing one way.
    """
    if plan.unclipped:
        return math.inf
    if plan.sites_use_adam:
        fastest = max([learning_rate(plan, phase), *plan.training.learning_rates.values()])
        return fastest * plan.steps(phase) * LONGEST_STEP * math.sqrt(size)
    mixes_in = plan.training.public_examples and not plan.model.public_basis
    return rate * plan.privacy.clip * (1 + mixes_in * plan.training.public_weight)


def norm_bound(plan: ResolvedPlan, phase: PhaseName, claim: float, rate: float, size: int) -> float:
    """The plan's bound or, without one, the length that an honest site all but never exceeds."""
    if plan.federation.max_update_norm:
        return plan.federation.max_update_norm
    # Error feedback holds values back and sends them later, and 8 bits round some up.
    held_back = _ROUNDING / math.sqrt(plan.federation.top_k) if plan.federation.compresses else 1
    rows = max(claim, 3 * count_noise(plan), 1)
    return held_back * sum_bound(plan, phase, [rows], rate, size) / rows


def sum_bound(
    plan: ResolvedPlan, phase: PhaseName, sizes: Collection[float], rate: float, size: int
) -> float:
    """The same for the changes of several sites, each times its size, added up."""
    furthest, miscount = reach(plan, phase, rate, size), count_noise(plan) * math.sqrt(len(sizes))
    if plan.sites_use_adam:
        return furthest * sum(sizes)
    event = one_release(plan, plan.resolved.noise, phase).alone()
    batch = event.sample_rate * (sum(sizes) + _DEVIATIONS * miscount)
    if event.sample_rate < 1:
        batch += _DEVIATIONS * (math.sqrt(batch) + 1)
    noise = event.noise_multiplier * math.sqrt(len(sizes) / event.steps)
    spread = rate * plan.privacy.clip * noise * (math.sqrt(size) + _DEVIATIONS)
    return (furthest * batch + spread) / event.sample_rate


def robust_sum(plan: Plan, values: NDArray[np.floating]) -> NDArray[np.float64]:
    """The rows' sum, as their number times their mean, trimmed mean or median in each column."""
    count, aggregator = len(values), plan.federation.aggregator
    middle = max(count - 1, 0) // 2
    trimmed = min(math.ceil(plan.federation.trim * count - 1e-9), middle)
    cut = {"mean": 0, "trimmed_mean": trimmed, "median": middle}[aggregator]
    kept = np.sort(values, axis=0)[cut : count - cut] if cut else values
    total: NDArray[np.float64] = kept.sum(0, np.float64) * (count / max(len(kept), 1))
    return total


def medoid(vectors: Sequence[Vector]) -> Vector:
    """The one nearest to the others. While most of them agree, it is close to those."""
    rows = np.array(vectors, np.float64)
    return vectors[int(np.argmin([np.linalg.norm(rows - row, axis=1).sum() for row in rows]))]


def total_weight(plan: Plan, weights: Collection[float]) -> float:
    return float(robust_sum(plan, np.fromiter(weights, float)))


class Total:
    """The sum of the changes, each times its site's size. Those products all carry the same noise,
    so they are what is trimmed. The plain mean holds no single update.
    """

    def __init__(self, plan: Plan, size: int) -> None:
        self._plan, self._sum = plan, np.zeros(size)
        self._rows: list[Vector] = []

    def add(self, change: Vector, weight: float) -> None:
        if self._plan.federation.aggregator == "mean":
            for start in range(0, len(change), _COLUMNS_AT_ONCE):
                part = slice(start, start + _COLUMNS_AT_ONCE)
                self._sum[part] += weight * change[part].astype(np.float64)
        else:
            self._rows.append(np.float32(weight) * change)

    def result(self) -> NDArray[np.float64]:
        for start in range(0, len(self._sum) if self._rows else 0, _COLUMNS_AT_ONCE):
            part = slice(start, start + _COLUMNS_AT_ONCE)
            self._sum[part] = robust_sum(self._plan, np.stack([row[part] for row in self._rows]))
        return self._sum
