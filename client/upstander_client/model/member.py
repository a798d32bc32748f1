"""One member of the ensemble: an encoder, its adapters, and a head on its pooled states."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from upstander_client.model.adapter import TARGETS, attach_adapter, frozen_a
from upstander_client.model.encoder import Encoder
from upstander_client.model.hub import locate
from upstander_client.model.pooling import block_weights, mean, pool_embeddings, rarity
from upstander_common.errors import UpstanderError
from upstander_common.plan import MAX_VALUES, Plan

Tokens = Sequence[Sequence[int]]

# The head's bias is the weight of a constant feature. At 1 it would take half of every clip.
_CONSTANT = 0.2
# A block this close to its centre is not stretched, or its direction would be rounding error.
_SHORTEST = 0.01


class Member:
    def __init__(
        self, name: str, source: str, plan: Plan, outputs: int, device: torch.device
    ) -> None:
        model = plan.model
        self.name = name
        folder, self.revision = locate(source, model.revisions.get(source))
        self.encoder = encoder = Encoder(folder, device)
        if not all(-encoder.depth - 1 <= layer <= encoder.depth for layer in model.layers):
            raise UpstanderError(f"model.layers: {source} has states 0 to {encoder.depth}.")
        self._pooled = sorted({layer % (encoder.depth + 1) for layer in model.layers})
        self._rarities = rarity(encoder.vocabulary()).to(device)
        self._blocks = [(encoder.widths[i], w) for i in self._pooled for w in block_weights(i)]
        self._widths = [encoder.widths[i] * len(block_weights(i)) for i in self._pooled]
        self.last_width = encoder.widths[self._pooled[-1]]
        first = max(0, len(encoder.layers) - model.adapted_layers)
        # ALBERT runs one layer many times, so an adapter leaves nothing frozen below it.
        self.cut = first if encoder.depth == len(encoder.layers) else 0
        self.cache_key = f"{self.revision} {self._pooled} {self.cut}"
        targets = {
            f"{index}.{path}": module
            for index in range(first, len(encoder.layers))
            for path, module in encoder.layers[index].named_modules()
            if isinstance(module, nn.Linear) and path.rpartition(".")[2] in TARGETS
        }
        if not targets:
            raise UpstanderError(f"{source} has no query or value projection to adapt.")
        if model.rank * sum(target.out_features for target in targets.values()) > MAX_VALUES // 2:
            raise UpstanderError(f"model.rank = {model.rank} is too large for {source}.")
        self.adapters = {}
        for path, target in targets.items():
            a = frozen_a(plan.seed, f"{name}.{path}", model.rank, target.in_features)
            self.adapters[path] = attach_adapter(target, a * model.adapter_scale)
        self.head = nn.Linear(sum(self._widths) + 1, outputs, bias=False, device=device)
        nn.init.zeros_(self.head.weight)
        self.centre = torch.zeros(sum(self._widths), device=device)

    def tensors(self) -> dict[str, Tensor]:
        named = {f"adapter.{path}": b.weight for path, b in self.adapters.items()}
        whole: dict[str, Tensor] = {"head": self.head.weight, **named, "centre": self.centre}
        return {f"{self.name}.{key}": tensor for key, tensor in whole.items()}

    def encode(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The pooled states, and the padded input of the first adapted layer."""
        states, ids, mask = self.encoder.states(tokens)
        pooled = [
            mean(states[i], mask) if i else pool_embeddings(states[0], ids, mask, self._rarities)
            for i in self._pooled
        ]
        return torch.cat(pooled, 1), states[self.cut]

    def resume(self, tokens: Tokens, prefix: Tensor, frozen: Tensor) -> Tensor:
        """The pooled states again, running only the adapted layers. `frozen` has the lower ones."""
        states, _, mask = self.encoder.states(tokens, (self.cut, prefix))
        layers = zip(self._pooled, frozen.split(self._widths, 1), strict=True)
        return torch.cat([mean(states[i], mask) if i > self.cut else old for i, old in layers], 1)

    def logits(self, pooled: Tensor, length: float) -> Tensor:
        """The head, on centred and normalised blocks that together have about `length`."""
        widths, weights = zip(*self._blocks, strict=True)
        blocks = zip((pooled - self.centre).split(widths, 1), weights, strict=True)
        features = [
            nn.functional.normalize(b, eps=_SHORTEST) * (w / math.hypot(*weights))
            for b, w in blocks
        ]
        features.append(pooled.new_full((len(pooled), 1), _CONSTANT))
        logits: Tensor = self.head(torch.cat(features, 1) * length)
        return logits
