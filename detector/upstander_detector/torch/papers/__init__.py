"""The three papers' systems: other heads, fusions and preprocessing, and whole encoders trained."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from upstander_common.plan.layout import Vector
from upstander_detector.model import architecture as parts
from upstander_detector.model.heads.linear import Head
from upstander_detector.model.pooling import Blocks
from upstander_detector.model.reader import Reader
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.member import Member, Tokens
from upstander_detector.torch.packed import Packed
from upstander_detector.torch.papers.heads import HEADS, BroadHead
from upstander_detector.torch.pooling import Pooling


class FirstToken(Pooling):
    def __call__(self, layer: int, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        return states[:, 0]


class TunedMember(Member):
    """Its every weight is trained."""

    def tensors(self) -> dict[str, Tensor]:
        weights = self.encoder.network.named_parameters()
        # Nothing reads a pooler, and one that the files lack would start at random.
        return {f"weights.{key}": t for key, t in weights if not key.startswith("pooler.")}

    def encode(self, tokens: Tokens) -> tuple[Tensor, list[Tensor]]:
        if torch.is_grad_enabled():
            return self.encode_padded(tokens)[0], []
        return super().encode(tokens)


class PaperEnsemble(Ensemble):
    """Some of its weights do not start at zero, and its vector holds their change."""

    def __init__(
        self, architecture: parts.Architecture, device: torch.device, stock: bool, training: bool
    ) -> None:
        super().__init__(architecture, device, stock, training)
        self._starts = self.layout.split(self.values())

    def load(self, vector: Vector) -> None:
        super().load(vector)
        if isinstance(self.head, BroadHead):
            self.head.trained = bool(vector[: self.layout.trained("heads")].any())
        for member in self.members:
            if isinstance(member, TunedMember) and member.packed:
                member.packed = Packed(member.encoder.network, member.encoder.layers, {})

    def extras(self, windows: Sequence[str]) -> list[Tensor]:
        return [torch.from_numpy(self.reader.tone(windows)).to(self.device)]

    def _pooling(self, member: parts.Member, encoder: Encoder) -> Pooling:
        if (head := self.architecture.model.head) == "linear":
            return super()._pooling(member, encoder)
        blocks = Blocks.of(self.architecture, replace(member, layers=(-1,)), encoder.widths)
        return (FirstToken if head == "cls" else Pooling)(encoder, blocks)

    def _member_type(self, blocks: Blocks) -> type[Member]:
        return TunedMember if self.architecture.model.tuning == "full" else Member

    def _head_type(self) -> type[Head]:
        return HEADS[self.architecture.model.head]

    def _reader(self) -> Reader:
        model = self.architecture.model
        return replace(super()._reader(), steps=model.preprocess, reads_tone=model.reads_tone)
