"""A last linear layer that weighs members which were trained apart."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from upstander_common.plan.learning import Model
from upstander_detector.model.ops import Ops


class FittedFusion:
    """It starts as the plain mean, and is fitted on public data."""

    def __init__(self, model: Model, ops: Ops) -> None:
        self._vote = model.fusion == "vote"
        self.blocks = 1 if self._vote else len(model.members)
        mean = np.tile(np.eye(len(model.labels), dtype=np.float32), self.blocks) / self.blocks
        self.weights: Tensor = ops.held(np.pad(mean, ((0, 0), (0, 1))))

    def __call__(self, opinions: Sequence[Tensor]) -> Tensor:
        return self.testimony(opinions) @ self.weights.T

    def testimony(self, logits: Sequence[Tensor]) -> Tensor:
        """A block of log-probabilities for each member or for the vote, and a constant."""
        each = torch.stack([member.log_softmax(1) for member in logits], 1)
        if self._vote:
            votes = (each == each.amax(2, keepdim=True)).sum(1)
            # The mean probability is worth less than one vote, so it only breaks ties.
            each = ((votes + each.exp().mean(1)).clamp(min=1e-9) / (len(logits) + 1)).log()
        return nn.functional.pad(each.flatten(1), (0, 1), value=1.0)
