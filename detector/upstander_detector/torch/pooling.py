"""From token states to the blocks that `model/pooling.py` describes."""

import torch
from torch import Tensor

from upstander_detector.model.pooling import LARGEST_CUBED, Blocks, rarity
from upstander_detector.torch.encoder import Encoder


class Pooling:
    def __init__(self, encoder: Encoder, blocks: Blocks) -> None:
        self.blocks = blocks
        self._rarities = torch.from_numpy(rarity(encoder.vocabulary())).to(encoder.device)

    def __call__(self, layer: int, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        if layer:
            return _mean(states, mask)
        copies = ((ids[:, :, None] == ids[:, None, :]) & mask[:, None, :]).sum(2)
        once, cubes = mask / copies.clamp(min=1), states.clamp(-LARGEST_CUBED, LARGEST_CUBED) ** 3
        return torch.cat([_mean(states, once * self._rarities[ids]), _mean(cubes, once)], 1)


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    weights = weights.to(states.dtype)
    # A matrix product would add up in an order that depends on the size of the batch.
    return (weights[:, :, None] * states).sum(1) / weights.sum(1, keepdim=True)
