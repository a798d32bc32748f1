"""The fixed numbers in what a stored model computes. Torch and the fused graph both read them here.

Changing one changes the scores of models that users already have.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

LARGEST_CUBED = 3.0
# A block this close to its centre is not stretched, or its direction would be rounding error.
SHORTEST_BLOCK = 0.01
# A head's bias is the weight of a constant feature. At 1 it would take half of every clip.
HEAD_CONSTANT = 0.2
WHITENED_DIRECTIONS = 64

# How far a weight may be from where it starts. Training does not reach these.
HEAD_BOUND = 200.0
USUAL_BOUND = 1000.0

# Beside features of length 1: how freely a personal correction may shift the start's logits, and
# scale them. A model that was trained on clipped gradients is often too sure of itself.
PERSONAL_CONSTANT = 1.0
LOGIT_SCALE = 0.3

JUDGE_UNITS = 24
# Blocks have unit length. This makes their values large enough for the usual initial weights.
JUDGE_GAIN = 8.0

_CONTEXT_WEIGHT = 0.7
# The rank at which a token counts half, and the weight of the most common ones.
_HALF_RANK = 300
_FLOOR = 0.02


def block_lengths(layer: int) -> list[float]:
    """The relative length of each block that is pooled from a layer's states."""
    return [_CONTEXT_WEIGHT] if layer else [1.0, 1.0]


def rarity(vocabulary: Mapping[str, int]) -> NDArray[np.float32]:
    """A weight for each token id. Vocabularies list their words from common to rare."""
    is_word = np.zeros(max(vocabulary.values()) + 1, np.float32)
    pieces = ((token.lstrip("#Ġ▁"), number) for token, number in vocabulary.items())
    is_word[[number for piece, number in pieces if len(piece) > 1 and piece.isalpha()]] = 1
    rank = is_word.cumsum()
    return np.asarray(rank / (rank + _HALF_RANK) + _FLOOR, np.float32)
