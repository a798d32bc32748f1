"""The few operations that a head needs beyond arithmetic and slicing.

A head is written once against these. With torch's it is trained, with ONNX's it becomes part of a
graph, and with NumPy's a site fits its personal model. Every value has a row for each window.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = Any
"""A NumPy array, a torch tensor or a value in an ONNX graph."""
Weights = NDArray[np.float32]

# A block this close to its centre is not stretched, or its direction would be rounding error.
SHORTEST_BLOCK = 0.01


class Ops(Protocol):
    def held(self, weights: Weights) -> Array:
        """As the runtime keeps a model's weights."""

    def constant(self, values: ArrayLike, like: Array) -> Array: ...

    def joined(self, parts: Sequence[Array]) -> Array:
        """Side by side."""

    def logsumexp(self, rows: Array) -> Array:
        """One column."""

    def unit(self, rows: Array) -> Array:
        """Each row over its length, or over `SHORTEST_BLOCK` if that is more."""

    def softplus(self, values: Array) -> Array: ...

    def gelu(self, values: Array) -> Array: ...


class NumpyOps:
    def held(self, weights: Weights) -> Array:
        return weights

    def constant(self, values: ArrayLike, like: Array) -> Array:
        return np.asarray(values, np.float32)

    def joined(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, 1)

    def logsumexp(self, rows: Array) -> Array:
        return np.logaddexp.reduce(rows, 1, keepdims=True)

    def unit(self, rows: Array) -> Array:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=SHORTEST_BLOCK)

    def softplus(self, values: Array) -> Array:
        return np.logaddexp(0, values)

    def gelu(self, values: Array) -> Array:
        return values * (1 + np.vectorize(math.erf)(values / math.sqrt(2))) / 2


def filled(ops: Ops, like: Array, row: ArrayLike) -> Array:
    """The same row for each of `like`'s."""
    return like[:, :1] * 0.0 + ops.constant(row, like)


def log_odds(ops: Ops, logits: Array, harmless: NDArray[np.bool_]) -> Array:
    """Of harm, as one column. `harmless` marks the first columns of `logits`."""
    harmful, calm = (np.flatnonzero(side).tolist() for side in (~harmless, harmless))
    return ops.logsumexp(logits[:, harmful]) - ops.logsumexp(logits[:, calm])
