"""One member of the ensemble: an encoder, its adapters and its pooling."""

from collections.abc import Mapping, Sequence
from itertools import islice

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from upstander_detector.model.basis import ADAPTERS
from upstander_detector.model.family import is_plain_bert
from upstander_detector.torch.adapter import Adapter, RankedAdapters, switched_off
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.packed import Packed
from upstander_detector.torch.packing import Packing
from upstander_detector.torch.pooling import Pooling

Tokens = Sequence[Sequence[int]]


class Member:
    """`cut` is the first state that adapters can change. With `stock`, only the architecture's own
    forward pass is used, in float32.
    """

    def __init__(
        self,
        name: str,
        revision: str,
        encoder: Encoder,
        adapters: Mapping[str, Adapter] | RankedAdapters,
        cut: int,
        pooling: Pooling,
        stock: bool,
    ) -> None:
        self.name, self.revision, self.encoder = name, revision, encoder
        self.ranked = adapters if isinstance(adapters, RankedAdapters) else None
        adapters = adapters.each if isinstance(adapters, RankedAdapters) else adapters
        self.adapters, self.cut, self.pooling = adapters, cut, pooling
        self.blocks = blocks = pooling.blocks
        plain = is_plain_bert(encoder.network.config.to_dict())
        packs = plain and not stock and not encoder.fixed
        self.packed = Packed(encoder.network, encoder.layers, adapters) if packs else None
        precision = "bfloat16" if self.packed and self.packed.bfloat16 else "float32"
        precision += f" fixed shapes on {encoder.device.type}" * encoder.fixed
        kind = type(pooling).__name__
        self.cache_keys = {
            "pooled": f"{revision} {precision} {kind} {blocks.layers} {blocks.width}",
            "prefix": f"{revision} {precision} {cut}",
        }

    def tensors(self) -> dict[str, Tensor]:
        if self.ranked:
            return {ADAPTERS: self.ranked.weights}
        return {f"adapter.{path}": adapter.b for path, adapter in self.adapters.items()}

    def encode(self, tokens: Tokens) -> tuple[Tensor, list[Tensor]]:
        """The pooled states, and each message's input to the first adapted layer."""
        if not self.packed:
            pooled, prefix = self.encode_padded(tokens)
            return pooled, [states[: len(row)] for states, row in zip(prefix, tokens, strict=True)]
        packing, ids, layers = self.packed.run(tokens)
        blocks = []
        for i, states in enumerate(layers):
            if i == self.cut:
                prefix = states
            if i in self.blocks.layers:
                blocks.append(self._pool_packed(i, states, ids, packing))
        return torch.cat(blocks, 1), packing.unpack(prefix)

    def prefixes(self, tokens: Tokens) -> list[Tensor]:
        """As `encode` gives them, without running the layers above where that can be avoided."""
        if not self.packed:
            return Member.encode(self, tokens)[1]
        packing, _, layers = self.packed.run(tokens)
        return packing.unpack(next(islice(layers, self.cut, None)))

    def encode_padded(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """As `encode`, by the architecture's own forward pass."""
        states, ids, mask = self.encoder.states(tokens)
        blocks = [self.pooling(i, states[i], ids, mask) for i in self.blocks.layers]
        return torch.cat(blocks, 1).float(), states[self.cut]

    def adapted(self, tokens: Tokens, frozen: Tensor) -> Tensor:
        """The pooled states again, from the tokens."""
        return self.encode_padded(tokens)[0]

    def resume(self, prefixes: Sequence[Tensor], frozen: Tensor) -> Tensor:
        """The pooled states again, running only the adapted layers. `frozen` has the lower ones."""
        blocks = dict(zip(self.blocks.layers, frozen.split(self.blocks.by_layer, 1), strict=True))
        later = [i for i in self.blocks.layers if i > self.cut]
        if self.packed:
            packing = self.packed.packing([len(prefix) for prefix in prefixes])
            hidden = packing.pack([prefixes[i] for i in packing.order]).float()
            ids = torch.zeros(len(hidden))
            for i, states in enumerate(self.packed.states(hidden, packing, self.cut), self.cut):
                if i in later:
                    blocks[i] = self._pool_packed(i, states, ids, packing)
        else:
            hidden = pad_sequence(list(prefixes), batch_first=True).to(frozen.device).float()
            blanks = [[0] * len(prefix) for prefix in prefixes]
            every, ids, mask = self.encoder.states(blanks, (self.cut, hidden))
            blocks |= {i: self.pooling(i, every[i], ids, mask) for i in later}
        return torch.cat(list(blocks.values()), 1)

    def _pool_packed(self, layer: int, states: Tensor, ids: Tensor, packing: Packing) -> Tensor:
        runs = zip(packing.runs(states), packing.runs(ids), strict=True)
        return packing.by_message(
            [self.pooling(layer, s, i, torch.ones_like(i, dtype=torch.bool)) for s, i in runs]
        )


class StarterMember(Member):
    """Its pooled states end with one more block: the mean last state without the adapters."""

    def encode(self, tokens: Tokens) -> tuple[Tensor, list[Tensor]]:
        with switched_off(self.adapters.values()):
            pooled, prefixes = super().encode(tokens)
        frozen = self._with_own(pooled, pooled) if self.packed else pooled
        adapted = any(adapter.on and adapter.b.any() for adapter in self.adapters.values())
        return self.resume(prefixes, frozen) if adapted else frozen, prefixes

    def encode_padded(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        pooled, prefix = super().encode_padded(tokens)
        if not any(adapter.on for adapter in self.adapters.values()):
            return self._with_own(pooled, pooled), prefix
        with switched_off(self.adapters.values()):
            states, ids, mask = self.encoder.states(tokens, (self.cut, prefix))
        own = self.pooling(self.encoder.depth, states[-1], ids, mask)
        return self._with_own(pooled, own), prefix

    def resume(self, prefixes: Sequence[Tensor], frozen: Tensor) -> Tensor:
        return self._with_own(super().resume(prefixes, frozen[:, : -self.blocks.last]), frozen)

    def adapted(self, tokens: Tokens, frozen: Tensor) -> Tensor:
        return self._with_own(super().encode_padded(tokens)[0], frozen)

    def _with_own(self, pooled: Tensor, frozen: Tensor) -> Tensor:
        return torch.cat([pooled, frozen[:, -self.blocks.last :]], 1)
