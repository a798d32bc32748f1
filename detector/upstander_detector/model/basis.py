"""A starter's public basis: the directions in which a federation learns, ranked and whitened."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from upstander_common.disk import write_atomically
from upstander_detector.model.ops import Weights

BASIS = "basis.safetensors"
ADAPTERS = "adapter.directions"
"""The name of a member's one tensor for all its adapters."""

LONGEST_STRETCH = 16.0
"""The most by which `features` lengthens any vector. With `BOUND`, it keeps logits exact."""
BOUND = 80.0

# Adapters that move a public message's log-odds by less are not worth a second pass.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Basis:
    """A linear layer's adapter adds `outputs @ C @ inputs` to its weights: LoRA with a frozen A,
    whose B lies in a few directions. Every layer's small matrix C comes from one vector.
    """

    features: Weights
    """From the head's features to directions in which public messages have equal variance."""
    inputs: Mapping[str, Weights]
    outputs: Mapping[str, Weights]
    """Both are by `<layer>.<module>`."""
    directions: Weights
    """A row for each direction in which the gradient of a public message's log-odds of harm has
    equal variance. It holds every layer's C, in the order of `paths`."""

    @classmethod
    def read(cls, folder: Path) -> "Basis":
        tensors = {k: v.astype(np.float32) for k, v in load_file(folder / BASIS).items()}
        inputs, outputs = (
            {k.removeprefix(side): v for k, v in tensors.items() if k.startswith(side)}
            for side in ("inputs.", "outputs.")
        )
        return cls(tensors["features"], inputs, outputs, tensors["directions"])

    def write(self, folder: Path) -> None:
        tensors = {"features": self.features}
        tensors |= {f"inputs.{path}": values for path, values in self.inputs.items()}
        tensors |= {f"outputs.{path}": values for path, values in self.outputs.items()}
        stored = {name: np.ascontiguousarray(v, np.float16) for name, v in tensors.items()}
        stored["directions"] = np.ascontiguousarray(self.directions, np.float32)
        write_atomically(folder / BASIS, save(stored))

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self.inputs)

    def expanded(self, weights: Weights, length: float) -> dict[str, Weights]:
        """Each layer's B. `length` is that of the head's features, and serves the same end."""
        weights = length * weights.clip(-BOUND, BOUND)
        moved = np.sqrt(np.square(weights).mean()) >= _NEGLIGIBLE
        small = (moved * weights @ self.directions).reshape(len(self.paths), *self._small)
        return {path: self.outputs[path] @ c for path, c in zip(self.paths, small, strict=True)}

    @property
    def _small(self) -> tuple[int, int]:
        return self.outputs[self.paths[0]].shape[1], len(self.inputs[self.paths[0]])
