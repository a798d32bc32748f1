"""What training makes small."""

from collections.abc import Sequence

import torch
from torch import Tensor

from upstander_detector.model.heads.linear import Head


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Of the labels that an example may have, against those that it was asked about.

    A label that was not asked about gets no gradient, so that example does not vote against it.
    """
    asked, true = (logits.masked_fill(targets < least, -torch.inf) for least in (0, 1))
    return asked.logsumexp(1) - true.logsumexp(1)


class Loss:
    """One value for each example, which depends on that example alone."""

    def __init__(self, head: Head) -> None:
        self.head = head

    def __call__(self, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        return self.of_opinions(self.head.opinions(inputs), inputs[-1], targets)

    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(self.head.outputs(opinions, evidence), targets)
