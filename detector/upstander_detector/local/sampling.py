"""What the queue's choice of messages does to a sample, and which more would teach the most."""

import math

import numpy as np
from numpy.typing import NDArray

_FEWEST = 30
_BY_DOUBT = 0.25
# About the mean harm of the messages that a starter allows, and the most.
_USUAL_HARM, _MOST_HARM = 0.06, 0.25


def chance_of_draw(harm: float, share: float) -> float:
    """How likely an allowed message should be to be shown, if about `share` of them are to be.

    Most are drawn evenly, so that no kind goes unseen. The rest go by the model's doubt, since a
    message teaches in proportion to the chance that the model is wrong about it.
    """
    doubt = min(harm, _MOST_HARM) / _USUAL_HARM
    return min(share * (1 + _BY_DOUBT * (1 - share) * (doubt - 1)), 1)


def looks_queued(harm: NDArray[np.float64], review: float) -> bool:
    """Whether this model chose the harmless messages that have these scores, and are not danger.

    In the public corpora a third or more of them are under `review`, and those just under it are
    at least two thirds as many as those just over.
    """
    odds, edge = np.log(harm.clip(1e-12)) - np.log((1 - harm).clip(1e-12)), _log_odds(review)
    under, over = (int((abs(odds - edge - side) < 0.5).sum()) for side in (-0.5, 0.5))
    few_allowed = len(harm) >= _FEWEST and (odds < edge).mean() < 0.1
    return bool(few_allowed or (over >= _FEWEST and under < over / 4))


def _log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))
