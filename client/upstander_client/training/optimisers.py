"""From noised sums to an update. Nothing here can reach a site's data."""

from collections.abc import Callable

import numpy as np

from upstander_client.privacy.query import Values
from upstander_common.adam import Adam
from upstander_common.plan.layout import Vector
from upstander_common.plan.newton import Newton

PublicTerm = Callable[[Vector], Values | float]


class Sum:
    """The noised sum itself, for the server to take the step. A sum may cover only the end of an
    update. `public` gives a term to add to it, at the weights where it was taken.
    """

    def __init__(self, start: Vector, size: int, public: PublicTerm) -> None:
        self._start, self._public, self.update = start, public, np.zeros(size)

    @property
    def weights(self) -> Vector:
        weights = self._start.copy()
        weights[: len(self.update)] += self.update
        return weights

    def step(self, noised_sum: Values) -> None:
        total = noised_sum + self._public(self.weights)
        self._take(np.pad(total, (len(self.update) - len(total), 0)))

    def _take(self, total: Values) -> None:
        self.update = total


class Descent(Sum):
    """Steps on the loss plus μ/2·‖update‖². The divisor is the expected batch, not the true one."""

    def __init__(
        self, start: Vector, size: int, public: PublicTerm, batch: float, mu: float, rate: float
    ) -> None:
        super().__init__(start, size, public)
        self._batch, self._mu, self._rate = batch, mu, rate

    def _take(self, total: Values) -> None:
        self.update -= self._rate * total / self._batch
        # The exact step on the proximal term is stable for any μ. Its gradient step is not.
        self.update /= 1 + self._rate * self._mu


class NewtonDescent(Sum):
    """The same steps in a public basis. The update stays in the units of a clipped gradient."""

    def __init__(self, start: Vector, newton: Newton, batch: float, mu: float, steps: int) -> None:
        super().__init__(start, len(newton.scales), lambda _: 0.0)
        self._newton, self._divisor = newton, batch * steps
        self._pull = 1 + mu * newton.rates / steps

    @property
    def weights(self) -> Vector:
        weights = self._start.copy()
        weights[: len(self.update)] += self._newton.change(self.update)
        return weights

    def _take(self, total: Values) -> None:
        self.update = (self.update - total / self._divisor) / self._pull


class AdamDescent(Sum):
    def __init__(
        self, start: Vector, size: int, public: PublicTerm, batch: float, mu: float, adam: Adam
    ) -> None:
        super().__init__(start, size, public)
        self._batch, self._mu, self._adam, self._steps = batch, mu, adam, 0

    def _take(self, total: Values) -> None:
        self._steps += 1
        gradient = total / self._batch + self._mu * self.update
        self.update += self._adam.change(gradient, self.weights, self._steps)
