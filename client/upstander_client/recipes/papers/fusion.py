"""Members that are trained apart, and a last layer that weighs them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from upstander_client.training.loss import Loss, cross_entropy
from upstander_common.plan.layout import FUSION
from upstander_common.plan.learning import Model
from upstander_detector.torch.fusion import Fusion


class FittedFusion(Fusion):
    """A last linear layer, which starts as the plain mean. It is fitted on public data."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._vote = model.fusion == "vote"
        self.blocks = 1 if self._vote else len(model.members)
        mean = torch.eye(len(model.labels), device=device).repeat(1, self.blocks) / self.blocks
        self.weights = nn.functional.pad(mean, (0, 1))

    def tensors(self) -> dict[str, Tensor]:
        return {FUSION: self.weights}

    def testimony(self, logits: Sequence[Tensor]) -> Tensor:
        """A block of log-probabilities for each member or for the vote, and a constant."""
        each = torch.stack([member.log_softmax(1) for member in logits], 1)
        if self._vote:
            votes = (each == each.amax(2, keepdim=True)).sum(1)
            # The mean probability is worth less than one vote, so it only breaks ties.
            each = ((votes + each.exp().mean(1)).clamp(min=1e-9) / (len(logits) + 1)).log()
        return nn.functional.pad(each.flatten(1), (0, 1), value=1.0)

    def logits(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor:
        return self.testimony(opinions) @ self.weights.T


class SeparateLoss(Loss):
    """Each member has a loss of its own. They share one clip all the same."""

    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        return torch.stack([cross_entropy(logits, targets) for logits in opinions]).mean(0)
