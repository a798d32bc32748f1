"""Smaller updates: only the largest values, in 8 bits, or both. It comes after the noise.

The bytes are the positions of the values that are kept, a scale for each block, then the values.
Their number follows from the plan alone.
"""

import math

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import Reason, Rejected
from upstander_common.plan import Federation
from upstander_common.plan.sizes import BLOCK, compressed_bytes, kept_values, position_bytes


def compress(federation: Federation, update: NDArray[np.float32]) -> bytes:
    size, kept, positions = len(update), kept_values(federation, len(update)), b""
    if kept < size:
        chosen = np.zeros(size, bool)
        chosen[np.argpartition(np.abs(update), -kept)[-kept:]] = True
        listed = position_bytes(kept, size) == 4 * kept
        positions = (
            np.flatnonzero(chosen).astype("<u4") if listed else np.packbits(chosen)
        ).tobytes()
        update = update[chosen]
    if federation.bits == 32:
        return positions + update.astype("<f4").tobytes()
    blocks = np.pad(update, (0, -kept % BLOCK)).reshape(-1, BLOCK)
    scales = np.maximum(np.abs(blocks).max(1, keepdims=True) / 127, np.finfo(np.float32).tiny)
    steps = np.rint(blocks / scales).astype(np.int8).ravel()[:kept]
    return b"".join((positions, scales.astype("<f4").tobytes(), steps.tobytes()))


def expand(federation: Federation, data: bytes, size: int) -> NDArray[np.float32]:
    """The values may be anything, so the caller checks that they are finite."""
    if len(data) != compressed_bytes(federation, size):
        raise Rejected(Reason.MISSHAPEN)
    kept = kept_values(federation, size)
    start = position_bytes(kept, size)
    if federation.bits == 32:
        values = np.frombuffer(data, "<f4", kept, start)
    else:
        scales = np.frombuffer(data, "<f4", math.ceil(kept / BLOCK), start)
        with np.errstate(all="ignore"):
            values = np.frombuffer(data, np.int8, kept, start + scales.nbytes)
            values = values * scales.repeat(BLOCK)[:kept]
    if kept == size:
        return values.astype(np.float32)
    if start == 4 * kept:
        positions = np.frombuffer(data, "<u4", kept).astype(np.int64)
    else:
        positions = np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8, start)))
    if len(positions) != kept or positions.max() >= size:
        raise Rejected(Reason.MISSHAPEN)
    update = np.zeros(size, np.float32)
    update[positions] = values
    return update


def left_over(federation: Federation, update: NDArray[np.float32]) -> NDArray[np.float32]:
    """What compression leaves out. Error feedback adds it to the site's next update."""
    return update - expand(federation, compress(federation, update), len(update))
