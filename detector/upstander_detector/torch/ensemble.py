"""The members and their head as one model over one flat vector."""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from upstander_common.errors import UpstanderError
from upstander_common.plan.layout import Layout, Vector
from upstander_detector.model import architecture as parts
from upstander_detector.model import change, starters
from upstander_detector.model.heads import HEADS
from upstander_detector.model.heads.linear import Head
from upstander_detector.model.heads.ranked import RankedHead, RankedTrainingHead
from upstander_detector.model.pooling import Blocks
from upstander_detector.model.reader import Reader
from upstander_detector.torch.adapter import Adapter, RankedAdapters, adapt, switched_off
from upstander_detector.torch.batches import by_length, in_fixed_shapes
from upstander_detector.torch.device import mixed_precision
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.member import Member, StarterMember
from upstander_detector.torch.ops import TorchOps
from upstander_detector.torch.pooling import Pooling


class Ensemble:
    """Hold `lock` from `load` until the last use: sites in one process share an instance.

    With `stock`, each member runs by its architecture's own forward pass, in float32. With
    `training`, the head's features are those in which a gradient is clipped.
    """

    def __init__(
        self, architecture: parts.Architecture, device: torch.device, stock: bool, training: bool
    ) -> None:
        self._training = training
        self.architecture, self.device, self.lock = architecture, device, threading.RLock()
        self.members = [self._member(member, stock) for member in architecture.members]
        self.head = head = self._head_type()(
            architecture, [member.blocks for member in self.members], TorchOps(device)
        )
        self.reader = self._reader()
        self.labels, self.harmless = head.labels, np.flatnonzero(head.harmless).tolist()
        self.input_widths = [*head.feature_widths, head.evidence_width]
        named = {f"{m.name}.{key}": t for m in self.members for key, t in m.tensors().items()}
        named |= {name: head.weights[name] for name in head.shapes}
        self.shapes = {name: tuple(tensor.shape) for name, tensor in named.items()}
        self.layout = Layout(self.shapes)
        self.tensors = {name: named[name].requires_grad_(False) for name in self.layout.names()}
        """In the vector's order."""
        self._bounds = {
            f"{member.name}.adapter.{path}": adapter.bound
            for member in self.members
            for path, adapter in member.adapters.items()
        }
        self._starts: dict[str, Vector] = {}
        self.adapted = False
        """Whether anything between the tokens and the head differs from where it starts."""
        self.below_heads = b""
        """Tells one setting of all but the heads from another."""

    def values(self) -> Vector:
        return torch.cat([t.detach().flatten().cpu() for t in self.tensors.values()]).numpy()

    def load(self, vector: Vector) -> None:
        """Every value from the server is held within a bound that training does not reach."""
        with torch.no_grad():
            for name, values in self.layout.split(vector).items():
                bound = self._bounds.get(name)
                held = values.clip(-bound, bound) if bound else self.head.bounded(name, values)
                self.tensors[name].copy_(torch.from_numpy(held + self._starts.get(name, 0)))
        heads = self.layout.trained("heads")
        below = vector[heads:]
        self.adapted = bool(vector[heads : self.layout.trained("adapters")].any())
        if ranked := [member.ranked for member in self.members if member.ranked]:
            self.adapted = any([adapters.loaded() for adapters in ranked])  # noqa: C419
            below = below if self.adapted else below[:0]
        self.below_heads = hashlib.sha256(np.ascontiguousarray(below).data).digest()

    def reset(self) -> None:
        self.load(np.zeros(self.layout.size, np.float32))

    def extras(self, windows: Sequence[str]) -> list[Tensor]:
        """What the head reads after the members' pooled states."""
        return []

    @torch.no_grad()
    def pooled(self, windows: Sequence[str], first_only: bool = False) -> list[Tensor]:
        """For verdicts, and never for private training."""
        texts = [self.reader.text(window) for window in windows]
        first = self.members[0]
        resting = first.adapters.values() if first_only and first.ranked else ()
        with mixed_precision(self.device, first.encoder.fixed), switched_off(resting):
            return [self._pooled(m, texts) for m in self.members[: 1 if first_only else None]]

    def _pooled(self, member: Member, texts: Sequence[str]) -> Tensor:
        tokens = member.encoder.tokenise(texts)
        pooled = torch.empty(len(texts), member.blocks.width, device=self.device)
        lengths, fixed = [len(row) for row in tokens], member.encoder.fixed
        for places, count in in_fixed_shapes([*zip(lengths)]) if fixed else by_length(lengths):
            pooled[places[:count]] = member.encode([tokens[i] for i in places])[0][:count].float()
        return pooled

    def _member(self, member: parts.Member, stock: bool) -> Member:
        model, (folder, revision) = self.architecture.model, member.files()
        encoder = Encoder(folder, self.device, model.max_tokens, model.tuning != "full")
        if member.starter:
            change.apply(member.starter.folder / starters.WEIGHTS, encoder.network)
        first = max(0, len(encoder.layers) - model.adapted_layers)
        # ALBERT runs one layer many times, so an adapter leaves nothing frozen below it.
        cut = first if encoder.depth == len(encoder.layers) else 0
        adapters: dict[str, Adapter] | RankedAdapters = {}
        if basis := self.architecture.adapters_basis(member):
            adapters, cut = RankedAdapters(encoder.layers, basis, self.architecture.length), 0
        elif self.architecture.adapted_layers:
            settings = model.rank, model.adapter_scale, self.architecture.seed
            try:
                adapters = adapt(encoder.layers, first, *settings, member.name)
            except ValueError as problem:
                raise UpstanderError(f"{member.source} {problem}") from None
        pooling = self._pooling(member, encoder)
        kind = self._member_type(pooling.blocks)
        return kind(member.name, revision, encoder, adapters, cut, pooling, stock)

    def _pooling(self, member: parts.Member, encoder: Encoder) -> Pooling:
        return Pooling(encoder, Blocks.of(self.architecture, member, encoder.widths))

    def _member_type(self, blocks: Blocks) -> type[Member]:
        return StarterMember if blocks.unadapted else Member

    def _head_type(self) -> type[Head]:
        head = HEADS[self.architecture.kind]
        return RankedTrainingHead if self._training and head is RankedHead else head

    def _reader(self) -> Reader:
        return Reader([member.encoder for member in self.members], self.architecture.rules)
