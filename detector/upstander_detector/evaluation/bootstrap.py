"""Figures that take a weight for each row, so that a resample costs no sorting and no copying."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float64]

RESAMPLES = 500


def intervals(
    figures: Callable[[Weights], Mapping[str, float]], rows: int
) -> dict[str, list[float] | None]:
    """95% percentile intervals, the same each time. Resamples that leave a figure undefined, as
    NaN, do not count towards its interval.
    """
    random = np.random.default_rng(0)
    draws = [
        figures(np.bincount(random.integers(rows, size=rows), minlength=rows).astype(np.float64))
        for _ in range(RESAMPLES)
    ]
    defined = {key: [d[key] for d in draws if not math.isnan(d[key])] for key in draws[0]}
    return {
        key: np.percentile(values, (2.5, 97.5)).tolist() if values else None
        for key, values in defined.items()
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
