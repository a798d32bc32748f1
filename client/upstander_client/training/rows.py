"""A table of numbers on the site's disk, so that memory does not grow with the shard."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]

_MOST_BYTES_IN_MEMORY = 4_000_000


class Rows:
    """The file has no name, and goes with this object. With no folder, it is all in memory."""

    def __init__(self, count: int, width: int, folder: Path | None) -> None:
        small = folder is None or 4 * count * width <= _MOST_BYTES_IN_MEMORY
        self._memory = torch.empty(count if small else 0, width)
        self._file = None if small else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __setitem__(self, indices: Indices, values: Tensor) -> None:
        values = values.detach().float().cpu().contiguous()
        if self._file is None:
            self._memory[torch.from_numpy(indices)] = values
            return
        for part in self._spans(indices, values):
            self._file.write(part)

    def __getitem__(self, indices: Indices) -> Tensor:
        if self._file is None:
            return self._memory.index_select(0, torch.from_numpy(indices))
        values = self._memory.new_empty(len(indices), self._memory.shape[1])
        for part in self._spans(indices, values):
            if self._file.readinto(part) < part.nbytes:
                raise OSError("a scratch file in the feature cache was cut short")
        return values

    def _spans(self, indices: Indices, values: Tensor) -> Iterator[memoryview]:
        """Each stretch of neighbouring rows, with the file at its start."""
        assert self._file is not None
        starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
        for start, part in zip(starts, np.split(values.numpy(), starts[1:]), strict=False):
            self._file.seek(int(indices[start]) * 4 * values.shape[1])
            yield part.data
