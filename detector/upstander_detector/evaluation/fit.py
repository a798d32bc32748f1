"""A temperature and thresholds from a site's labelled messages."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import binom

from upstander_common.errors import UpstanderError
from upstander_detector.evaluation.calibration import (
    ROUNDING,
    Calibration,
    harm_of,
    logarithms,
    tempered,
)

CERTAINTY = 0.95
_TEMPERATURES = (0.05, 20.0)


@dataclass(frozen=True)
class Targets:
    """The largest shares of harmless messages to flag, and of harmful messages to allow."""

    false_alarms: float
    missed: float

    def check(self, harmful: NDArray[np.bool_]) -> None:
        """Refuse if even a threshold that makes no mistake on these rows would prove too little."""
        for kind, option, rate, rows in (
            ("harmless", "--false-alarms", self.false_alarms, int((~harmful).sum())),
            ("harmful", "--missed", self.missed, int(harmful.sum())),
        ):
            if rows < (needed := math.ceil(math.log(1 - CERTAINTY) / math.log1p(-rate))):
                least = math.ceil(1000 * (1 - (1 - CERTAINTY) ** (1 / rows))) / 1000 if rows else 1
                raise UpstanderError(
                    f"{option} {100 * rate:g}% needs {needed:,} distinct {kind} messages, "
                    f"and there are {rows:,}. Label more"
                    + (f", or ask for {least:.1%}." if least < 0.5 else ".")
                )


def fit_calibration(
    model: str,
    truth: NDArray[np.int64],
    scores: NDArray[np.float64],
    harmless: NDArray[np.bool_],
    targets: Targets,
) -> Calibration:
    """Each target holds with 95% certainty for further messages from the same source."""
    harmful = ~harmless[truth]
    targets.check(harmful)
    temperature = fit_temperature(truth, scores)
    harm = harm_of(tempered(scores, temperature), harmless)
    flag = _outermost(harm[~harmful], targets.false_alarms) + ROUNDING
    review = -_outermost(-harm[harmful], targets.missed) - ROUNDING
    if flag > 1:
        raise UpstanderError(
            "no threshold meets --false-alarms: the model is sure that too many of the harmless "
            "messages are harmful. Check their labels, or allow more false alarms."
        )
    return Calibration(
        model=model, temperature=temperature, review=min(max(review, 0), flag), flag=flag
    )


def fit_temperature(truth: NDArray[np.int64], scores: NDArray[np.float64]) -> float:
    return best_temperature(truth, lambda temperature: tempered(scores, temperature))


def best_temperature(
    truth: NDArray[np.int64], scores_at: Callable[[float], NDArray[np.float64]]
) -> float:
    """By likelihood. The labels are softened by one row's worth, or a file on which the model makes
    no mistake would drive the temperature to zero.
    """
    rows = len(truth)

    def loss(exponent: float) -> float:
        logs = logarithms(scores_at(math.exp(exponent)))
        return float(-rows * logs[np.arange(rows), truth].sum() - logs.mean(1).sum())

    return math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x)


def _outermost(values: NDArray[np.float64], rate: float) -> float:
    """The lowest of the values that, with the stated certainty, at most `rate` of new ones exceed.

    If more did, seeing as few as k of these above it would be a binomial tail event.
    """
    tails = binom.cdf(np.arange(len(values)), len(values), rate)
    above = max(int((tails <= 1 - CERTAINTY).sum()) - 1, 0)
    return float(np.sort(values)[-1 - above])
