"""From the members' logits to one set."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Fusion:
    """The plain mean. Other fusions also take evidence from outside the heads."""

    evidence_width = 0

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def evidence(self, pooled: Sequence[Tensor]) -> Tensor:
        return pooled[0][:, :0]

    def outputs(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor:
        """What the loss is taken of."""
        return torch.stack(list(opinions)).mean(0)

    def logits(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor:
        """By label, for a verdict."""
        return self.outputs(opinions, evidence)

    def attributes(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor | float:
        """What to add to a starter's logits for them."""
        return 0.0
