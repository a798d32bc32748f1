"""Where trained weights start, when not at zero."""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray


def signs(seed: int, name: str, rows: int, width: int) -> NDArray[np.float32]:
    """Rows of length 1 from SHAKE-256, which no library upgrade can change under a stored model."""
    stream = hashlib.shake_256(f"upstander A 1: {seed} {name}".encode()).digest(rows * width)
    units = (np.frombuffer(stream, np.uint8) & 1).astype(np.float32) * 2 - 1
    return units.reshape(rows, width) / np.float32(math.sqrt(width))
