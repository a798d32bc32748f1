"""A head's operations in torch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from upstander_detector.model.ops import SHORTEST_BLOCK, Weights


class TorchOps:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def held(self, weights: Weights) -> Tensor:
        return nn.Parameter(torch.tensor(weights, device=self._device), requires_grad=False)

    def constant(self, values: ArrayLike, like: Tensor) -> Tensor:
        given = values if isinstance(values, Tensor) else torch.from_numpy(np.asarray(values))
        return given.to(like)

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), 1)

    def logsumexp(self, rows: Tensor) -> Tensor:
        return rows.logsumexp(1, keepdim=True)

    def unit(self, rows: Tensor) -> Tensor:
        return nn.functional.normalize(rows, eps=SHORTEST_BLOCK)

    def softplus(self, values: Tensor) -> Tensor:
        return nn.functional.softplus(values)

    def gelu(self, values: Tensor) -> Tensor:
        return nn.functional.gelu(values)
