"""LIME (Ribeiro et al. 2016): a linear model of how a score changes when words are removed.

Its neighbourhood is the message less one or two words. Near the message a linear model fits, and
needs a hundredth of the samples that the `lime` package draws from all over.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from upstander_detector.explain.words import Passage, Score

# Beyond one for each term.
_EXTRA_PAIRS = 16
# In a message this short, two words often stand in for each other, and every subset is cheap.
_FEW = 6
_CHECKS = 32
RIDGE = 0.01


def lime(passage: Passage, score: Score) -> tuple[NDArray[np.float64], float]:
    """Each term's weight, and the R² of predicting each perturbation from a fit to the others."""
    kept = perturbations(passage.size)
    return fit(kept, score([passage.keeping(row) for row in kept]))


def fit(kept: NDArray[np.bool_], scores: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Ridge regression, in which the perturbations count alike, since all are near the message.

    A single term has two perturbations, and neither can be spared. Its R² is given as 0.
    """
    centred, changes = kept - kept.mean(0), scores - scores.mean()
    solver = np.linalg.solve(centred.T @ centred + RIDGE * np.eye(kept.shape[1]), centred.T)
    weights = solver @ changes
    if kept.shape[1] == 1:
        return weights, 0.0
    # A row's error over 1 less its leverage is its error under a fit that leaves it out.
    leverages = 1 / len(kept) + (centred * solver.T).sum(1)
    return weights, _r2(scores, (changes - centred @ weights) / (1 - leverages))


def r2_of(weights: NDArray[np.float64], passage: Passage, score: Score) -> float:
    """How well weights that were found in another way predict the same perturbations."""
    whole, *others = perturbations(passage.size)
    kept = np.array([whole, *others[:: -(-len(others) // _CHECKS)]])
    scores = score([passage.keeping(row) for row in kept])
    return _r2(scores, scores - (scores[0] - ~kept @ weights))


def perturbations(terms: int) -> NDArray[np.bool_]:
    """Which terms each keeps: all, then all but each one, then all but some pairs.

    No two are alike, so none is held out in vain, and every term is in about as many pairs.
    Of a few terms, every subset is taken instead.
    """
    if terms <= _FEW:
        return np.array(list(itertools.product((True, False), repeat=terms)))
    order, wanted = np.random.default_rng(0).permutation(terms).tolist(), terms + _EXTRA_PAIRS
    rings = (zip(order, order[step:] + order[:step], strict=True) for step in range(1, terms))
    pairs = dict.fromkeys(map(frozenset, itertools.islice(itertools.chain(*rings), wanted)))
    removals = [(), *((term,) for term in range(terms)), *pairs]
    kept = np.ones((len(removals), terms), bool)
    for row, removed in zip(kept, removals, strict=True):
        row[list(removed)] = False
    return kept


def _r2(scores: NDArray[np.float64], errors: NDArray[np.float64]) -> float:
    return float(1 - np.mean(errors**2) / scores.var()) if np.ptp(scores) else 0.0
