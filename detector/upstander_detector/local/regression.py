"""A linear correction, fitted without noise. Cross-validation says how far to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from upstander_common.unit import open_position
from upstander_detector.model.heads.personal import LOGIT_SCALE
from upstander_detector.model.targets import Targets

Values = NDArray[np.float64]

# The variance of each weight before any message is seen. At 0 the start is kept as it is.
FREEDOMS = (0.0, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_FOLDS = 5
_MOST_VALIDATED = 3000
_STEPS = 60
# A longer slope than this reaches the default clip.
_CLIPPED = 0.1


@dataclass(frozen=True)
class Problem:
    """A row for each example: what the correction reads, the logits it adds to, and the truth."""

    inputs: NDArray[np.float32]
    prior: Values
    targets: Targets
    taken: Values | None = None
    """What `as_if_unseen` added to the logits."""

    def part(self, rows: slice) -> "Problem":
        taken = None if self.taken is None else self.taken[rows]
        return Problem(self.inputs[rows], self.prior[rows], self.targets[rows], taken)

    def without(self, rows: slice) -> "Problem":
        """An example that may have any label has no loss, so no inputs need be copied."""
        targets = self.targets.copy()
        targets[rows] = 1
        return replace(self, targets=targets)

    def judged(self, weights: Values) -> float:
        """What was taken out depends on the label, and a correction could read the label from it.
        So the loss is the worse of those with and without it.
        """
        seen = self if self.taken is None else self._moved(-self.taken, self.inputs.copy())
        return max(self.loss(weights)[0], seen.loss(weights)[0])

    def loss(self, weights: Values) -> tuple[float, Values]:
        """Summed over the examples, with its slope in each logit."""
        logits = self.prior + self.inputs @ weights.astype(np.float32)
        asked, true = (np.where(self.targets >= least, logits, -np.inf) for least in (0, 1))
        whole, part = (np.logaddexp.reduce(side, 1, keepdims=True) for side in (asked, true))
        return float((whole - part).sum()), np.exp(asked - whole) - np.exp(true - part)

    def as_if_unseen(self, pull: float, harmless: NDArray[np.bool_], weight: float) -> "Problem":
        """The shared model has seen these messages, which would make it look better than it is.
        This takes each one's own clipped gradient back out. `weight` is the plan's `harm_weight`.

        The result takes over this problem's inputs.
        """
        slopes = self.loss(np.zeros((self.inputs.shape[1], self.prior.shape[1])))[1]
        back = pull * slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(min=_CLIPPED)
        if harmless.any():
            calm, harsh = (
                (softmax(self.prior[:, side], 1) * back[:, side]).sum(1, keepdims=True)
                for side in (harmless, ~harmless)
            )
            back += (1 - weight) * (harsh - calm) * harmless
        return self._moved(back, self.inputs)

    def _moved(self, by: Values, inputs: NDArray[np.float32]) -> "Problem":
        inputs[:, -by.shape[1] :] += LOGIT_SCALE * (by - by.mean(1, keepdims=True))
        return Problem(inputs, self.prior + by, self.targets, by)

    def fit(self, freedom: float, start: Values | None = None) -> Values:
        shape = self.inputs.shape[1], self.prior.shape[1]
        if not freedom:
            return np.zeros(shape)
        # Steps in units of each input's curvature, so that a few dozen are enough.
        squares = np.einsum("ij,ij->j", self.inputs, self.inputs).astype(np.float64)
        scale = (squares[:, None] / 5 + 1 / freedom) ** -0.5

        def objective(flat: Values) -> tuple[float, Values]:
            weights = scale * flat.reshape(shape)
            loss, slopes = self.loss(weights)
            gradient = self.inputs.T @ slopes.astype(np.float32) + weights / freedom
            return loss + np.square(weights).sum() / freedom / 2, (scale * gradient).ravel()

        first = (np.zeros(shape) if start is None else start / scale).ravel()
        options = {"maxiter": _STEPS, "ftol": 1e-5}
        found = minimize(objective, first, jac=True, method="L-BFGS-B", options=options)
        weights: Values = scale * found.x.reshape(shape)
        return weights


def validated(units: Sequence[str]) -> NDArray[np.int64]:
    """The rows to cross-validate on, shuffled by their own hashes."""
    return np.argsort([open_position(f"fold {unit}") for unit in units])[:_MOST_VALIDATED]


def cross_validated(problem: Problem) -> tuple[float, float]:
    """The least mean loss on unseen folds, and the freedom that gave it. Rows come shuffled."""
    count = len(problem.prior)
    held_out = [slice(count * i // _FOLDS, count * (i + 1) // _FOLDS) for i in range(_FOLDS)]
    folds = [(problem.without(held), problem.part(held)) for held in held_out]
    fitted: list[Values | None] = [None] * _FOLDS
    best = np.inf, 0.0
    for freedom in FREEDOMS:
        weights = [seen.fit(freedom, last) for (seen, _), last in zip(folds, fitted, strict=True)]
        loss = sum(held.judged(w) for (_, held), w in zip(folds, weights, strict=True)) / count
        if loss >= best[0]:
            break
        best, fitted = (loss, freedom), [*weights]
    return best
