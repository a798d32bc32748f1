"""From a member's pooled states to its logits."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from upstander_detector.model.constants import HEAD_BOUND, HEAD_CONSTANT
from upstander_detector.torch.pooling import unit_blocks


class Head(nn.Module):
    width: int
    """Of its inputs."""
    bound = HEAD_BOUND
    """The most that any of its weights may be from where it starts."""
    trained = False

    def tensors(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def inputs(self, centred: Tensor, tone: Tensor) -> Tensor:
        """All that the heads phase holds still, and so a site can keep from round to round."""
        raise NotImplementedError


class LinearHead(Head):
    """On normalised blocks, each a width and a weight, that together have about `length`."""

    def __init__(self, blocks: Sequence[tuple[int, float]], outputs: int, length: float) -> None:
        super().__init__()
        self._widths, weights = zip(*blocks, strict=True)
        self._scales = [length * weight / math.hypot(*weights) for weight in weights]
        self._constant = length * HEAD_CONSTANT
        self.width = sum(self._widths) + 1
        self.weight = nn.Parameter(torch.zeros(outputs, self.width))

    def tensors(self) -> dict[str, Tensor]:
        return {"head": self.weight}

    def inputs(self, centred: Tensor, tone: Tensor) -> Tensor:
        blocks = zip(
            unit_blocks(centred[:, : self.width - 1], self._widths), self._scales, strict=True
        )
        constant = centred.new_full((centred.shape[0], 1), self._constant)
        return torch.cat([*(block * scale for block, scale in blocks), constant], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight.T
