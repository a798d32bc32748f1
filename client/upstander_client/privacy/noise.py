"""Gaussian noise and Poisson sampling from a cryptographic generator."""

import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray
from scipy.special import ndtri

from upstander_common.secure_sum.quantise import GRID_STEPS_PER_SHARE

_VALUES_AT_ONCE = 1 << 20


class Randomness:
    """ChaCha20, keyed by the operating system. Any other key voids the guarantee."""

    def __init__(self, experiment_key: bytes | None = None) -> None:
        self.secret = experiment_key is None
        cipher = algorithms.ChaCha20(experiment_key or os.urandom(32), bytes(16))
        self._keys = Cipher(cipher, None).encryptor()

    def poisson(self, population: int, rate: float) -> NDArray[np.int64]:
        """Guarantee: each index is included independently, with probability `rate`."""
        return np.flatnonzero(self._uniform(population) < rate)

    def add_noise(self, values: NDArray[np.float64], deviation: float) -> NDArray[np.float64]:
        """Guarantee: the Gaussian mechanism, rounded to a grid that depends on no data.

        The rounding removes the low bits, which attacks on floating-point noise read.
        """
        if not deviation:
            return values
        step, result = deviation / GRID_STEPS_PER_SHARE, np.empty(len(values))
        for start in range(0, len(values), _VALUES_AT_ONCE):
            part = values[start : start + _VALUES_AT_ONCE]
            noised = part + deviation * ndtri(self._uniform(len(part)))
            # Adding zero turns -0.0 into 0.0, whose sign would be one more bit.
            result[start : start + len(part)] = np.rint(noised / step) * step + 0.0
        return result

    def _uniform(self, size: int) -> NDArray[np.float64]:
        """Strictly inside (0, 1). A new key for each draw keeps the block counter from wrapping."""
        key = self._keys.update(bytes(32))
        stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
        words = np.frombuffer(stream.update(bytes(8 * size)), "<u8")
        uniform: NDArray[np.float64] = ((words >> 12) + 0.5) / 2**52
        return uniform
