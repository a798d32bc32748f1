"""Windows as the padded batches that a graph takes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upstander_detector.model.cores import CORES, shared_out
from upstander_detector.model.manifest import token_inputs
from upstander_detector.model.verdict import Logits

Feed = dict[str, NDArray[Any]]

TOGETHER = 32
"""A run pushes Python's data out of the processor's cache, so each takes this many windows."""


def in_batches(run: Callable[[Sequence[str]], Logits], windows: Sequence[str], most: int) -> Logits:
    """A few windows, such as an explanation's, are still enough to keep every core busy."""
    size = max(1, min(most, len(windows) // (2 * CORES - 1)))
    batches = [windows[start : start + size] for start in range(0, len(windows), size)]
    return np.concatenate(shared_out(run, batches))


def padded(member: str, tokens: Sequence[Sequence[int]]) -> Feed:
    lengths = np.array([len(row) for row in tokens])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(tokens)
    return dict(zip(token_inputs(member), (ids, mask.astype(np.int64)), strict=True))
