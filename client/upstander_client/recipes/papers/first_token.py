"""A linear layer on the first token's last state as it stands, as in ordinary fine-tuning."""

from torch import Tensor, nn

from upstander_detector.torch.heads import LinearHead
from upstander_detector.torch.pooling import Pooling


class FirstToken(Pooling):
    def __call__(self, layer: int, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        return states[:, 0]


class ClsHead(LinearHead):
    bound = 5.0  # Its inputs are not normalised.

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__([(width, 1.0)], outputs, 1.0)

    def inputs(self, centred: Tensor, tone: Tensor) -> Tensor:
        return nn.functional.pad(centred, (0, 1), value=1.0)
