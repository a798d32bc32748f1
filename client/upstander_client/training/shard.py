"""A site's examples, ready to train on: tokenised, and run once through the frozen layers."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from upstander_client.data.clean import Example
from upstander_client.model.ensemble import Ensemble, batches_by_length
from upstander_client.model.member import Member
from upstander_client.training.cache import FeatureCache

Indices = NDArray[np.int64]

_CACHED_BATCH = 4096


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
        self._ensemble, self._cache = ensemble, cache
        by_unit: dict[str, list[Example]] = {}
        for example in examples:
            by_unit.setdefault(example.unit, []).append(example)
        ordered = [example for unit in by_unit.values() for example in unit]
        self.units = len(by_unit)
        self.unit_sizes: Indices = np.array([len(unit) for unit in by_unit.values()], np.int64)
        self.unit_of: Indices = np.repeat(np.arange(self.units), self.unit_sizes)
        self.labels: Indices = np.array(
            [ensemble.outputs.index(e.label) for e in ordered], np.int64
        )
        by_example = [ensemble.windows(example.text) for example in ordered]
        self._windows = [window for parts in by_example for window in parts]
        self._counts: Indices = np.array([len(parts) for parts in by_example], np.int64)
        self._first: Indices = np.cumsum(self._counts) - self._counts
        self._tokens = [member.encoder.tokenise(self._windows) for member in ensemble.members]
        self.lengths: Indices = np.array([len(tokens) for tokens in self._tokens[0]], np.int64)
        ensemble.reset()
        costs = [member.encoder.cost for member in ensemble.members]
        self.frozen: list[Tensor] = []
        """Each member's pooled states without adapters, a row for each window."""
        for number, member in enumerate(ensemble.members):
            tokens = self._tokens[number]
            self.frozen.append(torch.empty(len(tokens), len(member.centre)))
            for share in self._encode(member, tokens, self.frozen[-1], adapters):
                progress((sum(costs[:number]) + share * costs[number]) / sum(costs))
        self._adapted: list[Tensor] = []
        self._adapted_to, self._stale = b"", np.ones(len(self._windows), bool)
        progress(1.0)

    def __len__(self) -> int:
        return len(self.labels)

    @torch.no_grad()
    def _encode(
        self, member: Member, tokens: list[list[int]], pooled: Tensor, prefixes: bool
    ) -> Iterator[float]:
        """Fill `pooled` from the cache or the encoder, yielding the share of the work done."""
        missing = []
        for i, window in enumerate(self._windows):
            cached = self._cache.pooled(member, window)
            if cached is None or (prefixes and not self._cache.has_prefix(member, window)):
                missing.append(i)
            else:
                pooled[i] = cached
        done, total = 0, sum(len(tokens[i]) for i in missing)
        for positions in batches_by_length([tokens[i] for i in missing]):
            batch = [missing[position] for position in positions]
            states, prefix = member.encode([tokens[i] for i in batch])
            pooled[batch] = states.cpu()
            entries = [
                (self._windows[i], states[row], prefix[row, : len(tokens[i])] if prefixes else None)
                for row, i in enumerate(batch)
            ]
            self._cache.put(member, entries)
            done += sum(len(tokens[i]) for i in batch)
            yield done / total

    def by_window(self, values: Sequence[bool]) -> Tensor:
        """Each example's value, repeated for each of its windows."""
        return torch.from_numpy(np.repeat(values, self._counts))

    def centres(self) -> dict[str, Tensor]:
        """The mean pooled states. Only for public data: this is not noised."""
        members = self._ensemble.members
        return {f"{m.name}.centre": f.mean(0) for m, f in zip(members, self.frozen, strict=True)}

    def logits(self, windows: Indices, through_adapters: bool) -> Tensor:
        """The heads' outputs. Only with `through_adapters` can a gradient reach the adapters."""
        pooled = self._resumed(windows) if through_adapters else self._pooled(windows)
        return self._ensemble.heads(pooled)

    def _pooled(self, windows: Indices) -> list[Tensor]:
        """A window runs through the adapters once for as long as their values stay the same."""
        ensemble, pooled = self._ensemble, self.frozen
        if ensemble.adapter_values:
            if self._adapted_to != ensemble.adapter_values:
                self._adapted_to, self._stale[:] = ensemble.adapter_values, True
                self._adapted = self._adapted or [torch.empty_like(f) for f in self.frozen]
            pooled, stale = self._adapted, windows[self._stale[windows]]
            for batch in batches_by_length([self._tokens[0][i] for i in stale]):
                with torch.no_grad():
                    for kept, states in zip(pooled, self._resumed(stale[batch]), strict=True):
                        kept[torch.from_numpy(stale[batch])] = states.cpu()
                self._stale[stale[batch]] = False
        return [states[torch.from_numpy(windows)].to(ensemble.device) for states in pooled]

    def _resumed(self, windows: Indices) -> list[Tensor]:
        device, pooled = self._ensemble.device, []
        parts = zip(self._ensemble.members, self._tokens, self.frozen, strict=True)
        for member, tokens, frozen in parts:
            prefixes = [self._cache.prefix(member, self._windows[i]) for i in windows]
            prefix = pad_sequence(prefixes, batch_first=True).to(device).float()
            states = frozen[torch.from_numpy(windows)].to(device)
            pooled.append(member.resume([tokens[i] for i in windows], prefix, states))
        return pooled

    def deciding_windows(self, examples: Indices) -> Indices:
        """The one window of each example that gives its verdict, and so its gradient."""
        chosen = self._first[examples]
        long = self._counts[examples] > 1
        if long.any():
            counts = self._counts[examples[long]]
            spans = zip(chosen[long], counts, strict=True)
            windows = np.concatenate([np.arange(first, first + n) for first, n in spans])
            chosen[long] = windows[self._ensemble.deciding(self._scored(windows), counts.tolist())]
        return chosen

    def scores(self) -> NDArray[np.float64]:
        """Probabilities by label for every example, under the loaded weights."""
        logits = self._scored(np.arange(len(self._windows)))
        return self._ensemble.verdicts(logits, self._counts.tolist())[0]

    def tally(self, categories: Indices, size: int) -> NDArray[np.float64]:
        """Count examples by category. Guarantee: one unit adds a vector of length at most 1."""
        counts = np.bincount(categories, 1 / self.unit_sizes[self.unit_of], size)
        return counts.astype(np.float64)

    @torch.no_grad()
    def _scored(self, windows: Indices) -> Tensor:
        ensemble = self._ensemble
        logits = torch.empty(len(windows), len(ensemble.labels), device=ensemble.device)
        for start in range(0, len(windows), _CACHED_BATCH):
            part = slice(start, start + _CACHED_BATCH)
            logits[part] = ensemble.fuse(self._pooled(windows[part]))
        return logits
