"""A starter by itself: one member, whose head is already trained."""

import torch
from torch import Tensor, nn

from upstander_detector.model.reader import Reader
from upstander_detector.model.starters import LABELS, Starter
from upstander_detector.torch.device import best_device
from upstander_detector.torch.ensemble import Ensemble, StarterPart
from upstander_detector.torch.fusion import Fusion
from upstander_detector.torch.heads import Head
from upstander_detector.torch.member import Member
from upstander_detector.torch.pooling import Pooling


class _TrainedHead(Head):
    def __init__(self, outputs: nn.Linear) -> None:
        super().__init__()
        self.outputs, self.width = outputs, outputs.in_features

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def inputs(self, centred: Tensor, tone: Tensor) -> Tensor:
        return centred

    def forward(self, inputs: Tensor) -> Tensor:
        harmful = self.outputs(inputs)[:, :1]
        return torch.cat([harmful, torch.zeros_like(harmful)], 1)


def starter_ensemble(starter: Starter, device: torch.device | None, stock: bool) -> Ensemble:
    device = device or best_device()
    encoder, outputs = starter.encoder(device), starter.head(device)
    pooling, head = Pooling(encoder, [-1]), _TrainedHead(outputs)
    member = Member("starter", starter.revision, encoder, {}, 0, pooling, head, stock)
    part = StarterPart(outputs, starter.manifest.languages)
    return Ensemble(LABELS, LABELS[1:], Reader([encoder]), [member], Fusion(), part)
