"""A starter's scale and its thresholds, from the corpora's validation rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from upstander.starter.corpora import Row
from upstander.starter.mixture import READING
from upstander.starter.targets import DANGERS
from upstander_detector.model.rules import Danger, Rules
from upstander_detector.model.starters import OUTPUTS

# These asked every row, and hold abuse as it came. In the others it was sought out or written.
_NATURAL = ("cad", "jigsaw_sample", "convabuse", "wikipedia_context")
# With only a few rows that say yes, an output stays near to how it was trained.
_PRIOR = 8.0

# The shares of everyday messages that reach each threshold. A rougher community has several times
# as many false alarms, so these are well under what a moderator could bear.
_REVIEWED = 0.03
_DANGER_AND_DOUBT = {
    "threat": (0.0003, 0.0015),
    "self_harm": (0.0006, 0.005),
    "at_risk": (0.0003, 0.0015),
}
# So few rows lie beyond a danger's threshold that chance could put it anywhere.
_DANGER_BOUNDS, _DOUBT_BOUNDS = (0.45, 0.9), (0.05, 0.5)
_MOST_SHIFT = 1.5
_LENGTH_PENALTY = 0.3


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


def fit(
    rows: Sequence[Row], logits: NDArray[np.float64], everyday: NDArray[np.float64], flagged: float
) -> NDArray[np.float64]:
    """A slope and a shift for each output's logit, given those of `rows` and of everyday messages.

    Abuse is rarer on a real day than in any corpus, so harm is lowered until a score of one half
    flags that share of them. The dangers stay as trained, because the corpora hold too few.
    """
    lines = np.array([_platt(answers(rows, name), logits[:, i]) for i, name in enumerate(OUTPUTS)])
    lines[np.isin(OUTPUTS, DANGERS)] = 1, 0
    shift = -lines[0, 0] * np.quantile(everyday[:, 0], 1 - flagged)
    lines[0, 1] = np.clip(shift, lines[0, 1] - _MOST_SHIFT, lines[0, 1])
    return lines


def rules(everyday: NDArray[np.float64]) -> Rules:
    """From the calibrated logits of everyday messages."""

    def threshold(output: str, share: float, bounds: tuple[float, float]) -> float:
        score = expit(np.quantile(everyday[:, OUTPUTS.index(output)], 1 - share))
        return round(float(np.clip(score, *bounds)), 3)

    dangers = {
        name: Danger(
            danger=threshold(name, danger, _DANGER_BOUNDS),
            review=threshold(name, doubt, _DOUBT_BOUNDS),
        )
        for name, (danger, doubt) in _DANGER_AND_DOUBT.items()
    }
    review = threshold("harmful", _REVIEWED, _DOUBT_BOUNDS)
    return Rules(reading=READING, length_penalty=_LENGTH_PENALTY, review=review, dangers=dangers)


def _platt(truth: NDArray[np.float64], logits: NDArray[np.float64]) -> NDArray[np.float64]:
    known, start = ~np.isnan(truth), np.array([1.0, 0.0])

    def loss(line: NDArray[np.float64]) -> float:
        z = line[0] * logits[known] + line[1]
        return float(
            (np.logaddexp(0, z) - truth[known] * z).sum() + _PRIOR * ((line - start) ** 2).sum()
        )

    return np.asarray(minimize(loss, start).x)
