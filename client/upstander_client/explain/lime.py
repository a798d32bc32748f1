"""LIME over the words of a normalised message."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from lime.lime_base import LimeBase
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from upstander_client.data.normalise import Normalised

SAMPLES = 600

_WORD = re.compile(r"@?\w+(?:['’]\w+)*")
_HELD_OUT = 0.2
_KERNEL_WIDTH = 0.25  # lime's default for text, in cosine distance.

Span = tuple[int, int]


@dataclass(frozen=True)
class Word:
    """`word` is `text[start:end]` of the text as given. A positive weight supports the label."""

    word: str
    start: int
    end: int
    weight: float


def explain_words(
    original: str,
    normalised: Normalised,
    within: Span,
    score: Callable[[Sequence[str]], NDArray[np.float64]],
) -> tuple[list[Word], float]:
    """Each word's weight in the score of `normalised.text[within]`, strongest first, and R².

    R² is measured on perturbations that the weights were not fitted to. The answer is repeatable.
    """
    sources = _words(normalised, within)
    if not sources:
        return [], 0.0
    spans = list(sources.values())
    kept = _perturbations(len(spans))
    distinct, inverse = np.unique(kept, axis=0, return_inverse=True)
    scores = score([_without(normalised.text, within, spans, row) for row in distinct])[inverse]
    distances = 1 - np.sqrt(kept.mean(1))
    fit, test = np.split(np.arange(SAMPLES), [round(SAMPLES * (1 - _HELD_OUT))])
    intercept, pairs, _, _ = LimeBase(_kernel).explain_instance_with_data(
        kept[fit].astype(float),
        scores[fit, None],
        distances[fit],
        label=0,
        num_features=len(spans),
        feature_selection="none",
        model_regressor=Ridge(alpha=0.1),
    )
    weights = np.array([weight for _, weight in sorted(pairs)])
    fitted = intercept + kept[test] @ weights
    r2 = r2_score(scores[test], fitted, sample_weight=_kernel(distances[test]))
    words = [
        Word(original[start:end], start, end, float(weight))
        for (start, end), weight in zip(sources, weights, strict=True)
    ]
    return sorted(words, key=lambda word: -abs(word.weight)), float(r2)


def _words(normalised: Normalised, within: Span) -> dict[Span, Span]:
    """Normalised spans by their span in the original. The words that name one emoji are one."""
    words: dict[Span, Span] = {}
    for match in _WORD.finditer(normalised.text, *within):
        source = normalised.source(*match.span())
        words[source] = (words.get(source, match.span())[0], match.end())
    return words


def _perturbations(words: int) -> NDArray[np.bool_]:
    """As lime samples them: the whole message, then a uniform number of words removed."""
    random = np.random.default_rng(0)
    removed = np.concatenate([[0], random.integers(0, words + 1, SAMPLES - 1)])
    kept: NDArray[np.bool_] = random.random((SAMPLES, words)).argsort(1) >= removed[:, None]
    return kept


def _without(text: str, within: Span, spans: Sequence[Span], kept: NDArray[np.bool_]) -> str:
    parts, done = [], within[0]
    for (start, end), keep in zip(spans, kept, strict=True):
        if not keep:
            parts.append(text[done:start])
            done = end
    return " ".join("".join([*parts, text[done : within[1]]]).split())


def _kernel(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    weights: NDArray[np.float64] = np.sqrt(np.exp(-(distances**2) / _KERNEL_WIDTH**2))
    return weights
