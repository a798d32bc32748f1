"""Where trained weights start, when not at zero."""

import hashlib
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor


def signs(seed: int, name: str, rows: int, width: int) -> NDArray[np.float32]:
    """Rows of length 1 from SHAKE-256, which no library upgrade can change under a stored model."""
    stream = hashlib.shake_256(f"upstander A 1: {seed} {name}".encode()).digest(rows * width)
    units = (np.frombuffer(stream, np.uint8) & 1).astype(np.float32) * 2 - 1
    return units.reshape(rows, width) / np.float32(math.sqrt(width))


def random_signs(seed: int, name: str, rows: int, width: int) -> "Tensor":
    import torch

    return torch.from_numpy(signs(seed, name, rows, width))
