"""What an adapter is, apart from any runtime: its frozen A, and how far its B may go."""

import numpy as np
from numpy.typing import NDArray

from upstander_detector.model.signs import signs

_LONGEST_OUTPUT = 10.0


def frozen_a(seed: int, name: str, rank: int, width: int, scale: float) -> NDArray[np.float32]:
    return np.float32(scale) * signs(seed, name, rank, width)


def b_bound(a: NDArray[np.float32]) -> float:
    return _LONGEST_OUTPUT / float(np.linalg.norm(a))
