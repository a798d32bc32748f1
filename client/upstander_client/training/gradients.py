"""One gradient for each privacy unit: the mean over its examples, across all members."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from upstander_client.privacy.query import Contributions, Matrix, Query, Values
from upstander_client.training.features import blocks
from upstander_client.training.loss import Loss
from upstander_client.training.rows import Indices
from upstander_client.training.shard import Shard
from upstander_common.errors import UpstanderError
from upstander_detector.torch.adapter import RankedAdapters

# On these grids a linear head's products and sums are exact in float64, in any order.
_INPUT_GRID = 2.0**-20
_WEIGHT_GRID = 2.0**-16


@dataclass(frozen=True)
class Gradients:
    """Plain autograd on one example at a time, which serves every layer of any architecture.

    Guarantee: no other unit takes part in a unit's gradient.
    """

    tensors: Mapping[str, Tensor]
    """Those that are trained. They lie together in the vector, and in this order."""
    loss: Loss
    below_heads: bool
    ranked: Mapping[str, RankedAdapters] = field(default_factory=dict)
    """The tensors whose gradient comes by way of adapters' Bs."""
    scales: Values | None = None
    """Public numbers by which each value is multiplied before the clip."""

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors.values())

    def with_loss(self, loss: Loss) -> "Gradients":
        return replace(self, loss=loss)

    def query(self, shard: Shard, weights: Values | None = None) -> Query:
        """Under the weights that are loaded when it is answered."""
        return Query(shard.units, self.size, lambda batch: self._each(shard, batch), weights)

    def losses(self, shard: Shard, examples: Indices, windows: Indices) -> Tensor:
        inputs = (shard.features.fresh if self.below_heads else shard.features.kept)(windows)
        return self.loss(inputs, torch.from_numpy(shard.targets[examples]).to(inputs[0].device))

    def _each(self, shard: Shard, units: Indices) -> Iterator[Contributions]:
        for unit in units:
            examples = shard.examples_of(unit)
            windows = shard.deciding_windows(examples)
            with learning(chain.from_iterable(map(self._leaves, self.tensors))):
                for alone in zip(blocks(examples, 1), blocks(windows, 1), strict=True):
                    (self.losses(shard, *alone) / len(examples)).backward()
                row = torch.cat([self._gradient(name).flatten().cpu() for name in self.tensors])
            scales = 1 if self.scales is None else self.scales
            yield Contributions.of_rows([unit], (row.numpy() * scales)[None])

    def _leaves(self, name: str) -> list[Tensor]:
        ranked = self.ranked.get(name)
        return [adapter.b for adapter in ranked.each.values()] if ranked else [self.tensors[name]]

    def _gradient(self, name: str) -> Tensor:
        """A whole encoder and a GBLS have weights that a loss does not read. No adapter may."""
        leaves = self._leaves(name)
        if ".adapter." in name and any(leaf.grad is None for leaf in leaves):
            raise UpstanderError(f"{name} takes no part in the forward pass.")
        found = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
        return self.ranked[name].gradient(found) if name in self.ranked else found[0]


@dataclass(frozen=True)
class LinearGradients(Gradients):
    """For linear heads on inputs of bounded length, many examples at a time.

    Guarantee: the inputs were made one by one and the logits are exact, so a batch can change a
    gradient only by float64's rounding in one softmax.
    """

    members: Sequence[int] = ()
    """Whose each head is. The vector's order is not the members'."""

    def _each(self, shard: Shard, units: Indices) -> Iterator[Contributions]:
        heads = [_on_grid(tensor, _WEIGHT_GRID) for tensor in self.tensors.values()]
        single = shard.unit_sizes[units] == 1
        for block in blocks(units[single]):
            yield Contributions(block, self._parts(heads, shard, shard.unit_starts[block]))
        for unit in units[~single]:
            parts = (self._parts(heads, shard, part) for part in blocks(shard.examples_of(unit)))
            total = sum(np.concatenate([(a.T @ b).ravel() for a, b in part]) for part in parts)
            yield Contributions.of_rows([unit], np.array([total]) / shard.unit_sizes[unit])

    def _parts(
        self, heads: Sequence[Tensor], shard: Shard, examples: Indices
    ) -> list[tuple[Matrix, Matrix]]:
        kept = shard.features.kept(shard.deciding_windows(examples), torch.device("cpu"))
        *inputs, evidence = (_on_grid(values, _INPUT_GRID) for values in kept)
        by_member = dict(zip(self.members, heads, strict=True))
        opinions = [(x @ by_member[i].T).requires_grad_() for i, x in enumerate(inputs)]
        losses = self.loss.of_opinions(
            opinions, evidence, torch.from_numpy(shard.targets[examples])
        )
        slopes = torch.autograd.grad(losses.sum(), opinions)
        parts = [(slopes[i].numpy(), inputs[i].numpy()) for i in self.members]
        if self.scales is not None:
            # Every row of a head has the same scales.
            starts = np.cumsum([0, *(head.numel() for head in heads)])
            for start, (_, features) in zip(starts, parts, strict=False):
                features *= self.scales[start : start + features.shape[1]]
        return parts


def _on_grid(values: Tensor, step: float) -> Tensor:
    return (values.cpu() / step).round_().mul_(step).double()


@contextmanager
def learning(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Gives these gradients for a while. Yields those that can: not a batch norm's statistics."""
    parameters: list[Tensor] = [t for t in tensors if isinstance(t, torch.nn.Parameter)]
    for parameter in parameters:
        parameter.requires_grad_(True)
    try:
        yield parameters
    finally:
        for parameter in parameters:
            parameter.requires_grad_(False).grad = None
