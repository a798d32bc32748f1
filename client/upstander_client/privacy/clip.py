"""One clip over all that a unit contributes."""

import logging
from collections.abc import Callable

import numpy as np

from upstander_client.privacy.query import Indices, Matrix, Query, Values

_log = logging.getLogger("upstander.privacy")


class MiscountError(ValueError):
    """A query broke its contract, which is a fault in the code."""


def clipped_sum(
    query: Query, batch: Indices, clip: float, failed: Callable[[Exception], None] | None = None
) -> Values:
    """Guarantee: each unit of `batch` adds one vector of length at most `clip`, and no other unit
    adds anything. A vector that is not finite counts as zero.

    With `failed`, so does one that raises an error, which would otherwise show that its unit is
    there. `failed` sees each error first, and raises if the fault is the machine's.
    """
    try:
        return _sum(query, batch, clip)
    except Exception as error:
        if failed is None or isinstance(error, MiscountError) or not len(batch):
            raise
        failed(error)
        if len(batch) == 1:
            _log.exception("A message cannot be computed, and counts for nothing in this step.")
            return np.zeros(query.size)
    first, second = (clipped_sum(query, half, clip, failed) for half in np.array_split(batch, 2))
    return first + second


def _sum(query: Query, batch: Indices, clip: float) -> Values:
    total, owed = np.zeros(query.size), np.bincount(batch, minlength=len(query.units))
    for found in query.contributions(batch):
        np.subtract.at(owed, found.units, 1)
        if (owed[found.units] < 0).any():
            raise MiscountError("a unit contributed twice, or is not in the batch")
        with np.errstate(all="ignore"):
            norms = np.sqrt(sum(_squares(left) * _squares(right) for left, right in found.parts))
            weights = np.minimum(clip / norms, 1)
        if query.weights is not None:
            weights *= query.weights[found.units].clip(0, 1)
        finite = np.isfinite(norms) & np.isfinite(weights)
        kept, start = slice(None) if finite.all() else finite, 0
        for left, right in found.parts:
            values = ((left[kept] * weights[kept, None]).T @ right[kept]).ravel()
            total[start : start + len(values)] += values
            start += len(values)
    return total


def _squares(rows: Matrix) -> Values:
    squares: Values = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return squares
