"""What an encoder hands to the head: a few blocks of fixed length, pooled from its states.

Changing a number here changes the scores of models that users already have.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_detector.model.architecture import Architecture, Member
from upstander_detector.model.ops import Weights

LARGEST_CUBED = 3.0
_CONTEXT_WEIGHT = 0.7
# The rank at which a token counts half, and the weight of the most common ones.
_HALF_RANK = 300
_FLOOR = 0.02


@dataclass(frozen=True)
class Blocks:
    """The embeddings give two blocks, in which one telling word stands out of a sentence, as noise
    demands: a mean that favours rare tokens, and a mean of cubes. A repeated token counts once in
    them. Any other state gives its mean.
    """

    layers: Sequence[int]
    state_widths: Sequence[int]
    unadapted: bool
    """Whether they end with one more, for a starter's own head: the mean last state without the
    adapters. So no training and no noise can change what the starter says."""

    @classmethod
    def of(cls, architecture: Architecture, member: Member, widths: Sequence[int]) -> "Blocks":
        """`widths` has the width of each of the encoder's states."""
        if not all(-len(widths) <= layer < len(widths) for layer in member.layers):
            raise UpstanderError(
                f"{member.source} has states 0 to {len(widths) - 1}. Change model.layers."
            )
        layers = sorted({layer % len(widths) for layer in member.layers})
        unadapted = member.votes and architecture.kind != "untrained"
        return cls(layers, [widths[layer] for layer in layers], unadapted)

    @property
    def sizes(self) -> list[tuple[int, float]]:
        """The width and the relative length of each block that a trained head reads."""
        states = zip(self.layers, self.state_widths, strict=True)
        return [(w, n) for i, w in states for n in ([_CONTEXT_WEIGHT] if i else [1.0, 1.0])]

    @property
    def by_layer(self) -> list[int]:
        return [w if i else 2 * w for i, w in zip(self.layers, self.state_widths, strict=True)]

    @property
    def last(self) -> int:
        return self.state_widths[-1]

    @property
    def width(self) -> int:
        return sum(self.by_layer) + self.last * self.unadapted


def rarity(vocabulary: Mapping[str, int]) -> Weights:
    """A weight for each token id. Vocabularies list their words from common to rare, so no
    statistic of any site's data is needed.
    """
    is_word = np.zeros(max(vocabulary.values()) + 1, np.float32)
    pieces = ((token.lstrip("#Ġ▁"), number) for token, number in vocabulary.items())
    is_word[[number for piece, number in pieces if len(piece) > 1 and piece.isalpha()]] = 1
    rank = is_word.cumsum()
    return np.asarray(rank / (rank + _HALF_RANK) + _FLOOR, np.float32)
