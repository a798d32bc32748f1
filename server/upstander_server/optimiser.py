"""The server's step: momentum, a running average, and a step size that suits the noise."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from upstander_common.layout import Vector
from upstander_common.plan import PhaseName, ResolvedPlan

# Round t weighs about t**3 in the average, whenever the phase ends (Shamir and Zhang 2013).
_AVERAGING_POWER = 3


class Optimiser:
    """One phase. Sites train from `current`; `average` is the model, with much less noise."""

    def __init__(self, start: Vector, trained: int, momentum: float) -> None:
        self.current, self.average = start.copy(), start.copy()
        self.steps = 0
        self._momentum = momentum
        self._velocity = np.zeros(trained)

    def step(self, change: NDArray[np.float64]) -> None:
        self._velocity = self._momentum * self._velocity + change
        self.current[: len(change)] += self._velocity
        self.steps += 1
        pull = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + self.steps)
        self.average += pull * (self.current - self.average)

    def tensors(self) -> dict[str, NDArray[Any]]:
        weights = {"current": self.current, "average": self.average}
        return weights | {"velocity": self._velocity, "steps": np.array([self.steps])}

    @classmethod
    def of(cls, tensors: Mapping[str, NDArray[Any]], momentum: float) -> Self:
        optimiser = cls(tensors["current"], 0, momentum)
        optimiser.average, optimiser._velocity = tensors["average"].copy(), tensors["velocity"]
        optimiser.steps = int(tensors["steps"][0])
        return optimiser


def step_size(plan: ResolvedPlan, phase: PhaseName, round_weight: float) -> float:
    """The plan's step size, or less if noise alone would move a weight by over `max_drift`.

    So one plan serves a small corpus and a large one, at any ε. It uses only noised counts.
    """
    settings, sites = plan.phase(phase), plan.sites_per_round
    multiplier = getattr(plan.resolved.noise, phase)
    if not multiplier:
        return settings.step_size
    in_sum = multiplier * plan.privacy.clip * math.sqrt(sites / plan.noise_shares)
    in_round = in_sum / (settings.sample_rate * max(round_weight, 1) * math.sqrt(plan.steps(phase)))
    drift = in_round * math.sqrt(plan.rounds(phase)) / (1 - plan.federation.momentum)
    return float(min(settings.step_size, settings.max_drift / drift))
