"""A detector whose model adds up a fixed logit for each word, so that a test knows every score."""

import re
from dataclasses import replace

import numpy as np

from upstander_detector.detector import Detector
from upstander_detector.load import read_model
from upstander_detector.model.reader import Reader
from upstander_detector.model.rules import Rules
from upstander_detector.model.starters import OUTPUTS
from upstander_detector.model.stored import Network
from upstander_detector.scorer import Scorer

DANGERS = ("threat", "self_harm", "at_risk")
RULES = Rules(
    reading=2, length_penalty=0, dangers={name: {"danger": 0.7, "review": 0.3} for name in DANGERS}
)
# Every output starts at -6, so 9 makes it 0.95, and 5.5 makes it 0.38.
_WORDS = {
    "loser": ("harmful", 9),
    "meh": ("harmful", 5.5),
    "stab": ("threat", 9),
    "shoot": ("threat", 5.5),
    "overdose": ("self_harm", 9),
    "tired": ("self_harm", 5.5),
    "scared": ("at_risk", 9),
}


class _Runtime:
    together, reader = 4, Reader([], RULES)

    def run(self, windows, output, first_only=False):
        logits = np.full((len(windows), len(OUTPUTS)), -6.0)
        for row, window in zip(logits, windows, strict=True):
            for word in _WORDS.keys() & set(re.findall(r"\w+", window.lower())):
                row[OUTPUTS.index(_WORDS[word][0])] += _WORDS[word][1]
        return np.insert(logits, 1, 0, axis=1)


def scripted(starter):
    stored = read_model(starter)
    network = Network(replace(stored.weights.architecture, stated_rules=RULES))
    return Detector(Scorer(replace(stored, weights=network), _Runtime()))
