"""Intervals that hold for a handful of messages, where a bootstrap's shrink to a point."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.stats import rankdata

from upstander_common.pages.worth import Z95, Estimate

_DRAWS = 2000
# As if there were this many more rows, on which two models had nothing in common.
_UNRELATED_ROWS = 4


@dataclass(frozen=True)
class Figure:
    """`parts` says what each row gave it, in groups of rows that are independent of each other."""

    estimate: Estimate
    parts: tuple[NDArray[np.float64], ...]

    def less(self, other: "Figure") -> Estimate:
        """The paired difference, for a figure of another model on the same rows."""
        pairs = zip(self.parts, other.parts, strict=True)
        moments = np.sum([np.cov(one, two, bias=True) / len(one) for one, two in pairs], 0)
        spread, rows = math.sqrt(moments[0, 0] * moments[1, 1]), min(map(len, self.parts))
        correlation = moments[0, 1] / spread * rows / (rows + _UNRELATED_ROWS) if spread else 0
        return self.estimate.less(other.estimate, float(correlation))


def accuracy(right: NDArray[np.bool_]) -> Figure:
    return Figure(Estimate.of_share(int(right.sum()), len(right)), (right.astype(np.float64),))


def auc(harm: NDArray[np.float64], harmful: NDArray[np.bool_]) -> Figure | None:
    """Newcombe's (2006) score interval, with DeLong's placements as its parts."""
    positives, negatives = int(harmful.sum()), int((~harmful).sum())
    if not (positives and negatives):
        return None
    ranks = rankdata(harm)
    above = (ranks[harmful] - rankdata(harm[harmful])) / negatives
    below = 1 - (ranks[~harmful] - rankdata(harm[~harmful])) / positives
    value, others = float(above.mean()), (positives + negatives) / 2 - 1

    def outside(area: float) -> float:
        shape = 1 + others * ((1 - area) / (2 - area) + area / (1 + area))
        error = math.sqrt(area * (1 - area) * shape / (positives * negatives))
        return abs(area - value) - Z95 * error

    inside = min(max(value, 1e-12), 1 - 1e-12)
    low, high = (end if value == end else brentq(outside, inside, end) for end in (0.0, 1.0))
    return Figure(Estimate(value=value, low=low, high=high), (above, below))


def macro_f1(truth: NDArray[np.int64], given: NDArray[np.int64]) -> Estimate:
    """Over the labels that occur. The interval is that of the confusion matrix's posterior, with
    two more right verdicts and two more wrong ones for a prior.
    """
    labels, places = np.unique([truth, given], return_inverse=True)
    size, (truth, given) = max(len(labels), 2), places.reshape(2, -1)
    confusion = np.bincount(truth * size + given, minlength=size**2).reshape(size, size)
    prior = np.where(np.eye(size), 2 / size, 2 / size / (size - 1))
    draws = np.random.default_rng(0).gamma(confusion + prior, size=(_DRAWS, size, size))

    def f1(matrix: NDArray[np.number]) -> NDArray[np.float64]:
        either = (matrix.sum(-1) + matrix.sum(-2))[..., : len(labels)]
        return np.asarray((2 * matrix.diagonal(0, -2, -1)[..., : len(labels)] / either).mean(-1))

    value, (low, high) = float(f1(confusion)), np.percentile(f1(draws), (2.5, 97.5))
    return Estimate(value=value, low=min(low, value), high=max(high, value))
