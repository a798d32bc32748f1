"""VADER's four sentiment scores (Hutto and Gilbert 2014), which depend on one text alone."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

_KEYS = ("neg", "neu", "pos", "compound")
TONES = len(_KEYS)

_analyser = cache(SentimentIntensityAnalyzer)


def tones(texts: Sequence[str]) -> NDArray[np.float32]:
    scores = map(_analyser().polarity_scores, texts)
    return np.array([[s[key] for key in _KEYS] for s in scores], np.float32).reshape(-1, TONES)
