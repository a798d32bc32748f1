"""A site's examples, ready to train on: in units and windows, with their features."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upstander_client.data.clean import Example
from upstander_client.model.ensemble import Ensemble
from upstander_client.training.cache import FeatureCache
from upstander_client.training.features import Features, blocks
from upstander_client.training.rows import Indices


class Shard:
    """Examples are numbered unit by unit. Building one resets the ensemble's weights."""

    def __init__(
        self,
        examples: Sequence[Example],
        ensemble: Ensemble,
        cache: FeatureCache,
        adapters: bool,
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        self._ensemble, windows = ensemble, list[str]()
        self._spans: dict[str, tuple[int, int]] = {}
        for text in dict.fromkeys(example.text for example in examples):
            parts = ensemble.windows(text)
            self._spans[text] = len(windows), len(parts)
            windows += parts
        self.features = Features(windows, ensemble, cache, adapters, progress)
        self._hold(examples)

    def _hold(self, examples: Sequence[Example]) -> None:
        by_unit: dict[str, list[Example]] = {}
        for example in examples:
            by_unit.setdefault(example.unit, []).append(example)
        self.examples = [example for unit in by_unit.values() for example in unit]
        self.units = len(by_unit)
        self.unit_sizes: Indices = np.array([len(unit) for unit in by_unit.values()], np.int64)
        self.unit_of: Indices = np.repeat(np.arange(self.units), self.unit_sizes)
        outputs = self._ensemble.outputs
        self.labels: Indices = np.array([outputs.index(e.label) for e in self.examples], np.int64)
        spans = np.array([self._spans[e.text] for e in self.examples], np.int64).reshape(-1, 2)
        self._first, self._counts = spans.T

    def part(self, examples: Sequence[Example]) -> "Shard":
        """A shard of some of the same texts, which shares this one's features."""
        part = copy.copy(self)
        part._hold(examples)
        return part

    def __len__(self) -> int:
        return len(self.labels)

    def windows(self, examples: Indices | None = None) -> Indices:
        """Those of each example in turn."""
        chosen = slice(None) if examples is None else examples
        first, counts = self._first[chosen], self._counts[chosen]
        starts: Indices = np.repeat(first - counts.cumsum() + counts, counts)
        return starts + np.arange(len(starts))

    def by_window(self, values: Sequence[bool]) -> Tensor:
        """Each example's value, repeated for each of its windows."""
        return torch.from_numpy(np.repeat(values, self._counts))

    def centres(self) -> dict[str, Tensor]:
        """The mean pooled states. Only for public data: this is not noised."""
        windows, members = self.windows(), self._ensemble.members
        sums = [torch.zeros(len(member.centre)) for member in members]
        for block in blocks(windows):
            for total, states in zip(sums, self.features.frozen(block), strict=True):
                total += states.sum(0)
        return {f"{m.name}.centre": s / len(windows) for m, s in zip(members, sums, strict=True)}

    def deciding_windows(self, examples: Indices) -> Indices:
        """The one window of each example that gives its verdict, and so its gradient."""
        chosen: Indices = self._first[examples]
        long = self._counts[examples] > 1
        if long.any():
            windows, counts = self.windows(examples[long]), self._counts[examples[long]]
            chosen[long] = windows[self._ensemble.deciding(self._scored(windows), counts.tolist())]
        return chosen

    def scores(self) -> NDArray[np.float64]:
        """Probabilities by label for every example, under the loaded weights."""
        return self._ensemble.verdicts(self._scored(self.windows()), self._counts.tolist())[0]

    def tally(self, categories: Indices, size: int) -> NDArray[np.float64]:
        """Count examples by category. Guarantee: one unit adds a vector of length at most 1."""
        counts = np.bincount(categories, 1 / self.unit_sizes[self.unit_of], size)
        return counts.astype(np.float64)

    @torch.no_grad()
    def _scored(self, windows: Indices) -> Tensor:
        ensemble = self._ensemble
        none = torch.empty(0, len(ensemble.labels), device=ensemble.device)
        parts = blocks(windows, ensemble.batch_windows)
        return torch.cat([none, *(ensemble.decide(self.features.kept(part)) for part in parts)])
