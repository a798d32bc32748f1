"""Gradients of linear heads and adapters, for many examples in one pass, as a GPU needs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from upstander_client.privacy.query import Contributions
from upstander_client.training.gradients import Gradients
from upstander_client.training.rows import Indices
from upstander_client.training.shard import Shard
from upstander_detector.torch.adapter import one_for_each_row
from upstander_detector.torch.member import Member


@dataclass(frozen=True)
class BatchedGradients(Gradients):
    """Each row has its own copy of every adapter, so one backward pass gives all their gradients.

    Guarantee: batches have fixed shapes, and no operation mixes their rows.
    """

    members: Sequence[Member] = ()

    def _each(self, shard: Shard, units: Indices) -> Iterator[Contributions]:
        single = shard.unit_sizes[units] == 1
        for places, rows in self._rows(shard, shard.unit_starts[units[single]]):
            yield Contributions.of_rows(units[single][places], rows)
        for unit in units[~single]:
            total = sum(rows.sum(0) for _, rows in self._rows(shard, shard.examples_of(unit)))
            yield Contributions.of_rows([unit], np.array([total]) / shard.unit_sizes[unit])

    def _rows(self, shard: Shard, examples: Indices) -> Iterator[tuple[list[int], np.ndarray]]:
        windows = shard.deciding_windows(examples)
        for places, count in shard.features.batches(windows):
            rows = self._of_batch(shard, examples[places], windows[places])[:count].cpu().numpy()
            yield places[:count], rows * (1 if self.scales is None else self.scales)

    def _of_batch(self, shard: Shard, examples: Indices, windows: Indices) -> Tensor:
        adapters = [adapter for member in self.members for adapter in member.adapters.values()]
        with one_for_each_row(adapters, len(windows)) as copies:
            inputs = shard.features.fresh(windows)
        opinions = self.loss.head.opinions(inputs)
        targets = torch.from_numpy(shard.targets[examples]).to(inputs[0].device)
        losses = self.loss.of_opinions(opinions, inputs[-1], targets)
        slopes = iter(torch.autograd.grad(losses.sum(), [*opinions, *copies]))
        found = {
            f"{member.name}.head": next(slopes)[:, :, None] * features.detach()[:, None, :]
            for member, features in zip(self.members, inputs, strict=False)
        }
        for member in self.members:
            own = [next(slopes) for _ in member.adapters]
            own = [member.ranked.gradient(own)] if member.ranked else own
            found |= zip((f"{member.name}.{key}" for key in member.tensors()), own, strict=True)
        return torch.cat([found[name].flatten(1) for name in self.tensors], 1)
