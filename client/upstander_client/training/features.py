"""What the heads read for each of a site's windows, with no layer run twice for the same result.

Guarantee: with `alone`, all that is stored was computed from one window by itself, or in a batch of
a fixed shape. A window's last bits depend on that shape, and hostile weights can magnify them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upstander_client.training.cache import FeatureCache
from upstander_client.training.rows import Indices, Rows
from upstander_detector.model.compute import may_round
from upstander_detector.torch.batches import Batch, by_length, in_fixed_shapes
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.member import Member

Progress = Callable[[float], None]
Encoders = Mapping[str, Callable[[Sequence[str]], NDArray[np.floating]]]
"""By member, a quicker way to its frozen pooled states, which takes each window by itself."""

_BLOCK = 512
_CACHED_AT_ONCE = 64


def blocks(indices: Indices, size: int = _BLOCK) -> Iterator[Indices]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


class Features:
    """Building this resets the ensemble's weights.

    With `prefixes`, the input of the first adapted layer is cached too. It is five times the size
    of the rest, so it pays only if the adapters see a window several times.
    """

    def __init__(
        self,
        windows: Sequence[str],
        ensemble: Ensemble,
        cache: FeatureCache,
        adapts: bool,
        prefixes: bool,
        alone: bool,
        progress: Progress,
        encoders: Encoders,
    ) -> None:
        self._fixed = ensemble.members[0].encoder.fixed
        self._ensemble, self._cache, self._prefixes = ensemble, cache, prefixes and not self._fixed
        self._adapts, self._alone, self._encoders = adapts, alone, encoders
        self._texts = [ensemble.reader.text(window) for window in windows]
        self._extras = ensemble.extras(windows)
        self._inputs = Rows(len(windows), sum(ensemble.input_widths), cache.folder)
        self._inputs_for, self._stale = b"", np.ones(len(windows), bool)
        ensemble.reset()
        self._encode_all(progress)
        progress(1.0)

    def __len__(self) -> int:
        return len(self._texts)

    @cached_property
    def lengths(self) -> Indices:
        """In the first member's tokens."""
        return self._lengths_for(self._ensemble.members[0])

    def batches(self, windows: Indices) -> Iterator[Batch]:
        """Of positions in `windows`."""
        if self._fixed:
            return in_fixed_shapes(self._every_length[windows].tolist())
        return by_length(self.lengths[windows].tolist(), self._alone)

    def frozen(self, windows: Indices) -> list[Tensor]:
        """Each member's pooled states before any training. This may reset the ensemble."""
        return [rows[windows] for rows in self._frozen]

    @torch.no_grad()
    def kept(self, windows: Indices, device: torch.device | None = None) -> list[Tensor]:
        """The heads' inputs, worked out once for as long as all below the heads stays the same."""
        ensemble = self._ensemble
        if self._inputs_for != ensemble.below_heads:
            self._inputs_for, self._stale[:] = ensemble.below_heads, True
        for block in blocks(windows[self._stale[windows]]):
            fresh = self._batched(block, lambda b: torch.cat(self.fresh(b, ensemble.adapted), 1))
            self._inputs[block], self._stale[block] = fresh, False
        return list(
            self._inputs[windows].to(device or ensemble.device).split(ensemble.input_widths, 1)
        )

    def fresh(self, windows: Indices, adapted: bool = True) -> list[Tensor]:
        """The heads' inputs by way of all that is trained, so that gradients can reach it. These
        windows make one batch, so private training gives one of `batches`.
        """
        extras = [extra[torch.from_numpy(windows)] for extra in self._extras]
        return self._ensemble.head.inputs([*self._pooled(windows, adapted), *extras])

    def _pooled(self, windows: Indices, adapted: bool) -> list[Tensor]:
        frozen = [states.to(self._ensemble.device) for states in self.frozen(windows)]
        if not (adapted and self._adapts):
            return frozen
        return [
            member.adapted(self._tokens(member, windows), states)
            if self._fixed
            else member.resume(self._prefixes_of(member, windows), states)
            for member, states in zip(self._ensemble.members, frozen, strict=True)
        ]

    @torch.no_grad()
    def _prefixes_of(self, member: Member, windows: Indices) -> list[Tensor]:
        """One that is not in the cache comes out as it would have been stored."""
        found = {
            i: prefix
            for i in windows
            for key in self._keys(i)
            if self._prefixes and (prefix := self._cache.prefix(member, key)) is not None
        }
        if len(missing := np.array([i for i in windows if i not in found], np.int64)):
            made = member.prefixes(self._tokens(member, missing))
            found |= {i: prefix.half().cpu() for i, prefix in zip(missing, made, strict=True)}
        return [found[i] for i in windows]

    def _encode_all(self, progress: Progress) -> None:
        members = self._ensemble.members
        self._frozen = [Rows(len(self), m.blocks.width, self._cache.folder) for m in members]
        done, total = 0, int(self.lengths.sum()) * sum(member.encoder.cost for member in members)
        for member, frozen in zip(members, self._frozen, strict=True):
            # In order of length, so that each shape's kernels are set up once.
            for block in blocks(self.lengths.argsort(), _BLOCK if self._fixed else _CACHED_AT_ONCE):
                frozen[block] = self._encoded(member, block)
                done += int(self.lengths[block].sum()) * member.encoder.cost
                progress(done / total)

    @torch.no_grad()
    def _encoded(self, member: Member, block: Indices) -> Tensor:
        cache, found, new = self._cache, {}, dict[int, tuple[str, Tensor, Tensor | None]]()
        for i in block:
            for key in self._keys(i):
                usable = not self._prefixes or cache.has_prefix(member, key)
                if usable and (pooled := cache.pooled(member, key)) is not None:
                    found[i] = pooled

        def encode(batch: Indices) -> Tensor:
            prefixes: Sequence[Tensor | None] = [None] * len(batch)
            if quick := self._encoders.get(member.name):
                pooled = torch.from_numpy(quick([self._texts[i] for i in batch]))
            else:
                pooled, prefixes = member.encode(self._tokens(member, batch))
            pooled = pooled.cpu()
            for i, row, prefix in zip(batch, pooled, prefixes, strict=True):
                new[i] = self._keys(i)[-1], row, prefix if self._prefixes else None
            return pooled

        if len(missing := np.array([i for i in block if i not in found], np.int64)):
            rows = encode(missing) if self._encoders else self._batched(missing, encode)
            found |= zip(missing, rows, strict=True)
            cache.put(member, new.values())
        return torch.stack([found[i] for i in block])

    def _batched(self, windows: Indices, rows_of: Callable[[Indices], Tensor]) -> Tensor:
        rows: dict[int, Tensor] = {}
        for places, count in self.batches(windows):
            rows.update(zip(places[:count], rows_of(windows[places]), strict=False))
        return torch.stack([rows[place] for place in range(len(windows))])

    @cached_property
    def _every_length(self) -> Indices:
        return np.column_stack([self._lengths_for(member) for member in self._ensemble.members])

    def _lengths_for(self, member: Member) -> Indices:
        every = blocks(np.arange(len(self)))
        return np.array([len(row) for b in every for row in self._tokens(member, b)], np.int64)

    def _keys(self, window: int) -> list[str]:
        """What came out of a batch is never taken for what was computed alone."""
        ways: tuple[str, ...] = ("alone",) if self._alone else ("alone", "batched")
        ways = (f"graph {may_round()}",) if self._encoders else ways
        return [f"{way} {self._texts[window]}" for way in ways]

    def _tokens(self, member: Member, windows: Indices) -> list[list[int]]:
        return member.encoder.tokenise([self._texts[i] for i in windows])
