"""From token states to a few blocks of fixed length. No statistic of any data set is used."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from upstander_detector.model.constants import LARGEST_CUBED, SHORTEST_BLOCK, block_lengths, rarity
from upstander_detector.torch.encoder import Encoder


class Pooling:
    """`blocks` are each a width and a relative length. `widths` are by layer."""

    def __init__(self, encoder: Encoder, layers: Sequence[int]) -> None:
        if not all(-encoder.depth - 1 <= layer <= encoder.depth for layer in layers):
            raise ValueError(f"has states 0 to {encoder.depth}. Change model.layers.")
        self.layers = sorted({layer % (encoder.depth + 1) for layer in layers})
        lengths = {i: block_lengths(i) for i in self.layers}
        self.blocks = [(encoder.widths[i], length) for i in self.layers for length in lengths[i]]
        self.widths = [encoder.widths[i] * len(lengths[i]) for i in self.layers]
        self._rarities = torch.from_numpy(rarity(encoder.vocabulary())).to(encoder.device)

    def __call__(self, layer: int, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        return mean(states, mask) if layer else pool_embeddings(states, ids, mask, self._rarities)


def pool_embeddings(states: Tensor, ids: Tensor, mask: Tensor, rarities: Tensor) -> Tensor:
    """Two blocks in which one telling word stands out of a sentence, as noise demands.

    A repeated token counts once. The first block is a mean that favours rare tokens, and the
    second a mean of cubes, which the largest values dominate.
    """
    once = mask / ((ids[:, :, None] == ids[:, None, :]) & mask[:, None, :]).sum(2).clamp(min=1)
    cubes = states.clamp(-LARGEST_CUBED, LARGEST_CUBED) ** 3
    return torch.cat([mean(states, once * rarities[ids]), mean(cubes, once)], 1)


def mean(states: Tensor, weights: Tensor) -> Tensor:
    weights = weights.to(states.dtype)
    # A matrix product would add up in an order that depends on the size of the batch.
    return (weights[:, :, None] * states).sum(1) / weights.sum(1, keepdim=True)


def unit_blocks(centred: Tensor, widths: Sequence[int]) -> list[Tensor]:
    return [nn.functional.normalize(b, eps=SHORTEST_BLOCK) for b in centred.split(list(widths), 1)]
