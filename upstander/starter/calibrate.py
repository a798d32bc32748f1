"""Make each of the head's outputs a probability, on the corpora's validation rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from upstander.starter.corpora import Row
from upstander_detector.model.starters import OUTPUTS

# These asked every row, and hold abuse as it came. In the others it was sought out or written.
_NATURAL = ("cad", "jigsaw_sample", "convabuse", "wikipedia_context")
# With only a few rows that say yes, an output stays near to how it was trained.
_PRIOR = 8.0


def answers(rows: Sequence[Row], output: str) -> NDArray[np.float64]:
    """What people said of each row, or NaN. Nobody was asked about `severe_toxicity`."""
    general = output in ("harmful", "toxicity")
    question = "harmful" if general else output
    return np.array(
        [
            np.nan if general and r.corpus not in _NATURAL else r.answers.get(question, np.nan)
            for r in rows
        ]
    )


def fit(rows: Sequence[Row], logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """A slope and a shift for each output's logit."""
    return np.array([_platt(answers(rows, name), logits[:, i]) for i, name in enumerate(OUTPUTS)])


def _platt(truth: NDArray[np.float64], logits: NDArray[np.float64]) -> NDArray[np.float64]:
    known, start = ~np.isnan(truth), np.array([1.0, 0.0])

    def loss(line: NDArray[np.float64]) -> float:
        z = line[0] * logits[known] + line[1]
        return float(
            (np.logaddexp(0, z) - truth[known] * z).sum() + _PRIOR * ((line - start) ** 2).sum()
        )

    return np.asarray(minimize(loss, start).x)
