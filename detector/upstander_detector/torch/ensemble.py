"""The members as one model over one flat vector."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from upstander_common.plan.layout import Layout, Vector
from upstander_detector.model.constants import USUAL_BOUND
from upstander_detector.model.reader import Reader
from upstander_detector.model.verdict import Logits, Scored, scored
from upstander_detector.torch.batches import batch_tokens, in_batches
from upstander_detector.torch.device import best_device as best_device
from upstander_detector.torch.fusion import Fusion
from upstander_detector.torch.member import Member
from upstander_detector.torch.precision import mixed_precision


@dataclass(frozen=True)
class StarterPart:
    """The starter's own head. It reads the mean last state, which ends a member's pooled states."""

    head: nn.Linear
    languages: tuple[str, ...]
    member: int = 0

    def logits(self, pooled: Sequence[Tensor]) -> Tensor:
        """Of harm, and then of each attribute."""
        logits: Tensor = self.head(pooled[self.member][:, -self.head.in_features :])
        return logits


class Ensemble:
    """Hold `lock` from `load` until the last use: sites in one process share an instance."""

    def __init__(
        self,
        labels: tuple[str, ...],
        harmless: Sequence[str],
        reader: Reader,
        members: Sequence[Member],
        fusion: Fusion,
        starter: StarterPart | None = None,
    ) -> None:
        self.labels, self.harmless = labels, [labels.index(label) for label in harmless]
        self.reader, self.members, self.fusion, self.starter = reader, members, fusion, starter
        self.device, self.lock = members[0].encoder.device, threading.RLock()
        self.input_widths = [*(member.head.width for member in members), fusion.evidence_width]
        named = {f"{m.name}.{key}": t for m in members for key, t in m.tensors().items()}
        named |= fusion.tensors()
        self.shapes = {name: tuple(tensor.shape) for name, tensor in named.items()}
        self.layout = Layout(self.shapes)
        self.tensors = {name: named[name].requires_grad_(False) for name in self.layout.names()}
        """In the vector's order."""
        self._bounds = {f"{m.name}.{key}": b for m in members for key, b in m.bounds().items()}
        self._start = self.values()
        self.adapted = False
        """Whether anything between the tokens and the heads differs from where it starts."""
        self.below_heads = b""
        """Tells one setting of all but the heads from another."""

    def values(self) -> Vector:
        return torch.cat([t.detach().flatten().cpu() for t in self.tensors.values()]).numpy()

    def load(self, vector: Vector) -> None:
        """Every value from the server is held within a bound that training does not reach."""
        starts = self.layout.split(self._start)
        with torch.no_grad():
            for name, change in self.layout.split(vector).items():
                bound = self._bounds.get(name, USUAL_BOUND)
                values = change.clip(-bound, bound) + starts[name]
                self.tensors[name].copy_(torch.from_numpy(values))
        heads = self.layout.trained("heads")
        self.adapted = bool(vector[heads : self.layout.trained("adapters")].any())
        self.below_heads = hashlib.sha256(np.ascontiguousarray(vector[heads:]).data).digest()
        for member in self.members:
            member.loaded(bool(vector[:heads].any()))

    def reset(self) -> None:
        self.load(np.zeros(self.layout.size, np.float32))

    def tone(self, windows: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.reader.tone(windows)).to(self.device)

    def inputs(self, pooled: Sequence[Tensor], tone: Tensor) -> list[Tensor]:
        """What each head reads, then the fusion's evidence. The heads' weights have no part."""
        pairs = zip(self.members, pooled, strict=True)
        inputs = [member.head.inputs(states - member.centre, tone) for member, states in pairs]
        return [*inputs, self.fusion.evidence(pooled)]

    def opinions(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Each member's logits."""
        return [member.head(x) for member, x in zip(self.members, inputs, strict=False)]

    def decide(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.fusion.logits(self.opinions(inputs), inputs[-1])

    def fuse(self, pooled: Sequence[Tensor], tone: Tensor) -> Tensor:
        """Logits by label."""
        return self.decide(self.inputs(pooled, tone))

    def outputs(self, pooled: Sequence[Tensor], tone: Tensor) -> list[Tensor]:
        """Logits by label and then, with a starter, by attribute."""
        inputs = self.inputs(pooled, tone)
        if not self.starter:
            return [self.decide(inputs)]
        taught = self.fusion.attributes(self.opinions(inputs), inputs[-1])
        return [self.decide(inputs), self.starter.logits(pooled)[:, 1:] + taught]

    def scores(self, normalised: Sequence[str]) -> Scored:
        return scored(normalised, self.reader, self._logits, len(self.labels), self.harmless)

    @torch.no_grad()
    def _logits(self, windows: Sequence[str]) -> Logits:
        texts = [self.reader.text(window) for window in windows]
        with mixed_precision(self.device, self.device.type == "cuda"):
            pooled = [self._pooled(member, texts) for member in self.members]
        return torch.cat(self.outputs(pooled, self.tone(windows)), 1).cpu().numpy()

    def _pooled(self, member: Member, texts: Sequence[str]) -> Tensor:
        tokens = member.encoder.tokenise(texts)
        pooled = torch.empty(len(texts), len(member.centre), device=self.device)

        def encode(batch: list[int]) -> None:
            pooled[batch] = member.encode([tokens[i] for i in batch])[0]

        for _ in in_batches([len(row) for row in tokens], batch_tokens(self.device), encode):
            pass
        return pooled
