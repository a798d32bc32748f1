"""Figures that take a weight for each row, so that a resample costs no sorting and no copying."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float64]

RESAMPLES = 500
_ENDS = 2.5, 97.5
_FEWEST, _ROUNDING = 30, 1e-9


def resampled(rows: int) -> Iterator[Weights]:
    """The Bayesian bootstrap, the same each time. No row is ever left out, so a figure that the
    whole sample has, every resample has.
    """
    random = np.random.default_rng(0)
    return (random.exponential(size=rows) for _ in range(RESAMPLES))


def intervals(
    figures: Callable[[Weights], Mapping[str, float]], rows: int
) -> dict[str, list[float] | None]:
    """95% percentile intervals, for figures that have no better one in `intervals.py`.

    Resampling cannot show what the rows lack, so there is none if they are few or all agree.
    """
    draws = list(map(figures, resampled(rows)))
    ends = {key: np.percentile([d[key] for d in draws], _ENDS).tolist() for key in draws[0]}
    return {
        key: [low, high] if rows >= _FEWEST and high - low > _ROUNDING else None
        for key, (low, high) in ends.items()
    }


def or_none(figure: float) -> float | None:
    return None if math.isnan(figure) else figure


class Ranking:
    """The area under the ROC curve among some rows, for any weights on them."""

    def __init__(
        self, scores: NDArray[np.float64], positive: NDArray[np.bool_], negative: NDArray[np.bool_]
    ) -> None:
        self._positives, negatives = np.flatnonzero(positive), np.flatnonzero(negative)
        self._negatives = negatives[scores[negatives].argsort()]
        ordered, wanted = scores[self._negatives], scores[self._positives]
        self._below = ordered.searchsorted(wanted, "left")
        self._not_above = ordered.searchsorted(wanted, "right")

    def auc(self, weights: Weights) -> float:
        positives = weights[self._positives]
        running = np.concatenate([[0], weights[self._negatives].cumsum()])
        pairs = positives.sum() * running[-1]
        won = (positives * (running[self._below] + running[self._not_above])).sum() / 2
        return float(won / pairs) if pairs else math.nan
