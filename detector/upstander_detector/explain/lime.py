"""LIME (Ribeiro et al. 2016): a linear model of how a score changes when words are removed.

`quick` chooses its removals, and needs about a hundred where the `lime` package draws 5,000 at
random. `sampled` is the package itself.
"""

import itertools
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from upstander_common.missing import not_installed
from upstander_detector.explain.words import Passage, Score

Kept = NDArray[np.bool_]
"""A row for each perturbation, which marks the terms that it keeps."""
Values = NDArray[np.float64]

# In a message this short, every subset is cheap.
_FEW = 6
# How many removals of a quarter to a half of the terms: for each term, and besides.
_WIDE_EACH, _WIDE_EXTRA = 1.5, 16
# The message itself counts so much that the weights are changes from its own score.
_ANCHOR = 1e4
_CHECKS = 32
RIDGE = 0.01


def quick(passage: Passage, score: Score) -> tuple[Values, float]:
    """Each term's weight, and the R² of predicting each perturbation from a fit to the others.

    Removing more words changes the score more, so such a row counts for less.
    """
    kept = perturbations(passage.size)
    closeness = np.ones(len(kept))
    if passage.size > _FEW:
        closeness = 1 / np.maximum((~kept).sum(1), 1 / _ANCHOR)
    scores = score([passage.keeping(row) for row in kept])
    weights, errors = fit(kept, scores, closeness, RIDGE)
    return weights, _r2(scores[1:], errors[1:])


def sampled(passage: Passage, score: Score, samples: int) -> tuple[Values, float]:
    """As `quick`, by the package, with its own sampling, kernel and regression.

    It reads a number in place of each term, so that it removes the words that we mark. Its own R²
    is of the rows that it was fitted to, so each is left out here, with all of its copies.
    """
    try:
        from lime.lime_text import LimeTextExplainer
    except ModuleNotFoundError as error:
        raise not_installed("a number of perturbations", error) from None
    seen: list[tuple[Kept, NDArray[np.intp], Values]] = []

    def classify(copies: list[str]) -> Values:
        kept = np.zeros((len(copies), passage.size), bool)
        for row, copy in zip(kept, copies, strict=True):
            row[[int(number) for number in copy.split()]] = True
        kept, places, counts = np.unique(kept, axis=0, return_inverse=True, return_counts=True)
        seen.append((kept, counts, scores := score([passage.keeping(row) for row in kept])))
        return scores[places.reshape(-1, 1)]

    explainer = LimeTextExplainer(feature_selection="none", random_state=0)
    numbers = " ".join(map(str, range(passage.size)))
    found = explainer.explain_instance(numbers, classify, [0], num_samples=samples)
    weights = np.array([weight for _, weight in sorted(found.local_exp[0])])
    ((kept, counts, scores),) = seen
    distances = 100 * (1 - np.sqrt(kept.mean(1)))  # As the package's, from the cosine.
    closeness = counts * explainer.base.kernel_fn(distances)
    return weights, _r2(scores, fit(kept, scores, closeness, 1.0)[1], closeness)


def fit(kept: Kept, scores: Values, closeness: Values, ridge: float) -> tuple[Values, Values]:
    """Weighted ridge regression: the weights, and each row's error under a fit to the others."""
    shares = closeness / closeness.sum()
    centred, changes = kept - shares @ kept, scores - shares @ scores
    weighted = centred.T * closeness
    solver = np.linalg.solve(weighted @ centred + ridge * np.eye(kept.shape[1]), weighted)
    weights, leverages = solver @ changes, shares + (centred * solver.T).sum(1)
    return weights, (changes - centred @ weights) / np.maximum(1 - leverages, 1e-12)


def r2_of(weights: Values, passage: Passage, score: Score) -> float:
    """How well weights that were found in another way predict the same perturbations."""
    whole, *others = perturbations(passage.size)
    kept = np.array([whole, *others[:: -(-len(others) // _CHECKS)]])
    scores = score([passage.keeping(row) for row in kept])
    return _r2(scores[1:], (scores - (scores[0] - ~kept @ weights))[1:])


@lru_cache(128)
def perturbations(terms: int) -> Kept:
    """The message, then all but each term, then all but a quarter to a half of them.

    No two are alike, so none is held out in vain. Of a few terms, every subset is taken instead.
    """
    if terms <= _FEW:
        return np.array(list(itertools.product((True, False), repeat=terms)))
    sizes = np.linspace(terms / 4, terms / 2, round(_WIDE_EACH * terms) + _WIDE_EXTRA)
    wide = np.unique(_balanced(terms, sizes.round().astype(int).tolist()), axis=0)
    return ~np.vstack([np.zeros(terms, bool), np.eye(terms, dtype=bool), wide])


def _balanced(terms: int, sizes: list[int]) -> NDArray[np.bool_]:
    """Sets of these sizes, in which each term and each pair occur about equally often. They tell
    the terms' effects apart with fewer rows than random sets would.
    """
    dice, together = np.random.default_rng(0), np.zeros((terms, terms))
    sets = np.zeros((len(sizes), terms), bool)
    for chosen, size in zip(sets, sizes, strict=True):
        costs = size * together.diagonal() + dice.random(terms) / 2
        for _ in range(size):
            chosen[term := costs.argmin()] = True
            costs += together[term]
            costs[term] = np.inf
        together += np.outer(chosen, chosen)
    return sets


def _r2(scores: Values, errors: Values, shares: Values | None = None) -> float:
    """It is given as 0 where there is nothing to test on, as in a message of one word."""
    if len(scores) < 3 or not np.ptp(scores):
        return 0.0
    spread = np.average((scores - np.average(scores, weights=shares)) ** 2, weights=shares)
    return float(1 - np.average(errors**2, weights=shares) / spread)
