"""The papers' losses. Each member has its own, and they share one clip all the same."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from upstander_client.training.loss import Loss, cross_entropy
from upstander_detector.torch.papers.gbls import Gbls
from upstander_detector.torch.papers.heads import BroadHead


class SeparateLoss(Loss):
    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        return torch.stack([cross_entropy(logits, targets) for logits in opinions]).mean(0)


class BroadLoss(SeparateLoss):
    def __call__(self, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        return self.of_opinions([s.broad(x) for s, x in self._pairs(inputs)], inputs[-1], targets)

    def _pairs(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Gbls, Tensor]]:
        assert isinstance(self.head, BroadHead)
        return zip(self.head.members, inputs, strict=False)


class NeckLoss(BroadLoss):
    def __call__(self, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        pairs, labels = list(self._pairs(inputs)), targets.argmax(1)
        fit = self.of_opinions([system.trial(x) for system, x in pairs], inputs[-1], targets)
        contrast = torch.stack([system.contrast(x, labels) for system, x in pairs]).mean(0)
        return fit + self.head.architecture.model.gbls.contrastive * contrast
