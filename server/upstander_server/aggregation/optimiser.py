"""The server's step: momentum, a running average, and a step size that suits the noise."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from upstander_common.adam import Adam
from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.events import noise_level
from upstander_common.plan.layout import Layout, Vector
from upstander_common.plan.newton import Newton

# Round t weighs about t**3 in the average, whenever the phase ends (Shamir and Zhang 2013).
_AVERAGING_POWER = 3
# Newton steps get near at once, so their early rounds are worth more.
_NEWTON_POWER = 1


class Optimiser:
    """One phase. Sites train from `current`; `average` is the model, with much less noise."""

    def __init__(self, start: Vector, trained: int, momentum: float) -> None:
        self.current, self.average = start.copy(), start.copy()
        self.steps = 0
        self.origin: Vector | None = None
        """In a public basis, where the run began. Noise shrinks the weights towards it."""
        self._momentum = momentum
        self._velocity = np.zeros(trained)
        self._adam: Adam | None = None

    @classmethod
    def begin(
        cls, plan: ResolvedPlan, phase: PhaseName, start: Vector, origin: Vector | None = None
    ) -> Self:
        """Adam has a momentum of its own, wherever it runs, so the server then adds none."""
        if plan.optimiser == "sgd":
            trained = Layout(plan.resolved.tensors).trained(phase)
            optimiser = cls(start, trained, plan.federation.momentum)
            if plan.model.public_basis:
                optimiser.origin = (start if origin is None else origin).copy()
            return optimiser
        optimiser = cls(start, 0, 0)
        if plan.sites_use_adam:
            optimiser.average = optimiser.current
        else:
            optimiser._adam = Adam(plan, phase)
        return optimiser

    def step(self, change: NDArray[np.float64], newton: Newton | None = None) -> None:
        self.steps, power = self.steps + 1, _AVERAGING_POWER
        if newton and self.origin is not None:
            change, power = newton.step(change, self.current, self.origin), _NEWTON_POWER
        if self._adam:
            change = self._adam.change(-change, self.current, self.steps)
        if len(self._velocity):
            change = self._velocity = self._momentum * self._velocity + change
        self.current[: len(change)] += change
        if self.average is not self.current:
            pull = (power + 1) / (power + self.steps)
            self.average += pull * (self.current - self.average)

    def tensors(self) -> dict[str, NDArray[Any]]:
        state: dict[str, NDArray[Any]] = {
            "current": self.current,
            "velocity": self._velocity,
            "steps": np.array([self.steps]),
        }
        state |= {} if self.average is self.current else {"average": self.average}
        state |= {} if self.origin is None else {"origin": self.origin}
        return state | ({"moments": self._adam.moments} if self._adam else {})

    @classmethod
    def of(cls, tensors: Mapping[str, NDArray[Any]], plan: ResolvedPlan, phase: PhaseName) -> Self:
        optimiser = cls.begin(plan, phase, tensors["current"], tensors.get("origin"))
        optimiser._velocity, optimiser.steps = tensors["velocity"], int(tensors["steps"][0])
        if "average" in tensors:
            optimiser.average = tensors["average"].copy()
        if optimiser._adam and "moments" in tensors:
            optimiser._adam.moments[:] = tensors["moments"]
        return optimiser


def step_size(plan: ResolvedPlan, phase: PhaseName, round_weight: float) -> float:
    """The plan's step size, or less if noise alone would move a weight by over `max_drift`.

    So one plan serves a small corpus and a large one, at any ε. It uses only noised counts.
    Past `fade_above` the drift allowed falls as the noise grows, so the model stays near its start.
    Adam and Newton steps have rates of their own, and take gradients as they are.
    """
    settings = plan.phase(phase)
    if plan.optimiser != "sgd" or plan.model.public_basis:
        return 1.0
    if not (level := noise_level(plan, plan.resolved.noise, phase, max(round_weight, 1))):
        return settings.step_size
    drift = level * plan.privacy.clip * plan.rounds(phase) / (1 - plan.federation.momentum)
    fade = min((settings.fade_above or level) / level, 1)
    return float(min(settings.step_size, fade * settings.max_drift / drift))
