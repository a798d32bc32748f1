"""Damping the directions in which all messages vary most, so that a clip is spent on the rest."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from upstander_detector.model.constants import WHITENED_DIRECTIONS
from upstander_detector.torch.heads import LinearHead
from upstander_detector.torch.pooling import unit_blocks

GEOMETRY = "geometry.safetensors"
"""In a starter's folder: the `centre` and `whitening` of the public corpora's features."""

# At 0.5 the directions would be levelled. Going part of the way did better on validation data.
_POWER = 0.3


class WhitenedHead(LinearHead):
    """Its blocks are all of one width. With `whitening` at zero it is a plain linear head."""

    def __init__(self, blocks: Sequence[tuple[int, float]], outputs: int, length: float) -> None:
        super().__init__(blocks, outputs, length)
        self.whitening = nn.Buffer(torch.zeros(len(blocks), WHITENED_DIRECTIONS, blocks[0][0]))

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"whitening": self.whitening}

    def inputs(self, centred: Tensor, tone: Tensor) -> Tensor:
        blocks = (
            centred[:, : self.width - 1].unflatten(1, (len(self.whitening), -1)).transpose(0, 1)
        )
        damped = blocks - blocks @ self.whitening.transpose(1, 2) @ self.whitening
        return super().inputs(damped.transpose(0, 1).flatten(1), tone)


def geometry(pooled: Tensor, widths: Sequence[int]) -> dict[str, Tensor]:
    """From public messages' pooled states: this is not noised."""
    centre, rows = pooled.mean(0), []
    for block in unit_blocks((pooled - centre)[:, : sum(widths)], widths):
        variances, directions = (t.flip(-1) for t in torch.linalg.eigh(block.T @ block))
        kept = min(WHITENED_DIRECTIONS, len(variances) - 1)
        gains = (variances[kept].clamp(min=0) / variances[:kept].clamp(min=1e-12)) ** _POWER
        damping = directions[:, :kept].T * (1 - gains).clamp(min=0).sqrt()[:, None]
        rows.append(nn.functional.pad(damping, (0, 0, 0, WHITENED_DIRECTIONS - kept)))
    return {"centre": centre, "whitening": torch.stack(rows)}
