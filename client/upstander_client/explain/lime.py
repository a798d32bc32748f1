"""LIME: a linear model of how a score changes when words are removed."""

import itertools

import numpy as np
from lime.lime_base import LimeBase
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from upstander_client.explain.words import Passage, Score

_MOST_REMOVED = 0.5
_SAMPLES_PER_TERM = 6
_FIRST_PER_TERM = 3
_RANKED = 3
_FEWEST_SAMPLES = 64
_MOST_SAMPLES = 600
_CHECKS = 32
_FOLDS = 10
_RIDGE = 0.01


def lime(passage: Passage, score: Score) -> tuple[NDArray[np.float64], float]:
    """Each term's weight, and the R² of predicting each perturbation from a fit to others.

    It stops early once one more batch of perturbations leaves the strongest terms in their order.
    """
    kept, scores, ranking = perturbations(passage.size), np.empty(0), None
    batch = max(passage.size, _CHECKS)
    for end in (
        *range(max(_FIRST_PER_TERM * passage.size, _FEWEST_SAMPLES), len(kept), batch),
        len(kept),
    ):
        scores = np.append(scores, score([passage.keeping(row) for row in kept[len(scores) : end]]))
        before, ranking = ranking, np.argsort(-np.abs(_surrogate(kept[:end], scores)[1]))[:_RANKED]
        if before is not None and (before == ranking).all() and len(kept) < 2**passage.size:
            break
    return fit(kept[: len(scores)], scores)


def fit(kept: NDArray[np.bool_], scores: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """A single term has two perturbations, and neither can be spared. Its R² is given as 0."""
    weights = _surrogate(kept, scores)[1]
    if kept.shape[1] == 1:
        return weights, 0.0
    predicted = np.empty(len(kept))
    for used, held_out in KFold(min(_FOLDS, len(kept)), shuffle=True, random_state=0).split(kept):
        intercept, slopes = _surrogate(kept[used], scores[used])
        predicted[held_out] = intercept + kept[held_out] @ slopes
    return weights, float(r2_score(scores, predicted))


def r2_of(weights: NDArray[np.float64], passage: Passage, score: Score) -> float:
    """How well weights that were found in another way predict the same perturbations."""
    kept = perturbations(passage.size)[:_CHECKS]
    scores = score([passage.keeping(row) for row in kept])
    return float(r2_score(scores, scores[0] - ~kept @ weights))


def perturbations(terms: int) -> NDArray[np.bool_]:
    """Which terms each keeps, starting with all. No two are alike, so none is held out in vain."""
    wanted = min(max(_SAMPLES_PER_TERM * terms, _FEWEST_SAMPLES), _MOST_SAMPLES)
    if 2**terms <= wanted:
        return np.array(list(itertools.product((True, False), repeat=terms)))
    random = np.random.default_rng(0)
    removed = random.integers(1, np.ceil(_MOST_REMOVED * terms), 10 * wanted, endpoint=True)
    drawn = random.random((len(removed), terms)).argsort(1) >= removed[:, None]
    first = np.sort(np.unique(drawn, axis=0, return_index=True)[1])
    return np.vstack([np.ones(terms, bool), drawn[first]])[:wanted]


def _surrogate(
    kept: NDArray[np.bool_], scores: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """The perturbations are all near the message, so they count alike."""
    intercept, pairs, _, _ = LimeBase(np.ones_like).explain_instance_with_data(
        kept.astype(float),
        scores[:, None],
        np.zeros(len(kept)),
        label=0,
        num_features=kept.shape[1],
        feature_selection="none",
        model_regressor=Ridge(alpha=_RIDGE),
    )
    return intercept, np.array([weight for _, weight in sorted(pairs)])
