"""A batch with no padding: all its tokens in one matrix, shortest message first."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor


class Packing:
    """A run is the messages of one length, which together make a block with no holes."""

    def __init__(self, lengths: Sequence[int], tile: int) -> None:
        self._tile = tile
        self.order = sorted(range(len(lengths)), key=lengths.__getitem__)
        self.lengths = [lengths[i] for i in self.order]
        self._runs = [(len(list(same)), length) for length, same in groupby(self.lengths)]
        self._sizes = [count * length for count, length in self._runs]
        self._places = torch.tensor(self.order).argsort()

    def runs(self, packed: Tensor) -> Iterator[Tensor]:
        """Each is shaped as a padded batch would be."""
        parts = packed.split([*self._sizes, len(packed) - sum(self._sizes)])
        for run, part in zip(self._runs, parts, strict=False):
            yield part.view(*run, *packed.shape[1:])

    def pack(self, parts: Sequence[Tensor]) -> Tensor:
        """From runs or messages in packed order. Zeros fill the last tile."""
        width = parts[0].shape[-1]
        filler = parts[0].new_zeros(-sum(self._sizes) % self._tile, width)
        return torch.cat([*(part.reshape(-1, width) for part in parts), filler])

    def by_message(self, runs: Sequence[Tensor]) -> Tensor:
        """From a row for each message of each run, to the batch's own order."""
        return torch.cat(list(runs))[self._places]

    def unpack(self, packed: Tensor) -> list[Tensor]:
        parts = packed[: sum(self._sizes)].split(self.lengths)
        return [parts[place] for place in self._places.tolist()]
