"""A starter's weights file: the change to an encoder, at four bits a value, and the head.

Fine-tuning moves weights little, so rounding the change costs far less than rounding the weights.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from torch import Tensor, nn

_HEAD, _SCALE = "head.", ".scale"
_ZERO = 7
_PAIRS = (np.stack(np.divmod(np.arange(256), 16), 1) - _ZERO).astype(np.float32)
"""The two levels that each byte holds."""


class Change:
    def __init__(self, path: Path) -> None:
        try:
            self._tensors = load_file(path)
        except SafetensorError as error:
            raise UpstanderError(f"{path} is damaged: {error}.") from None
        if not {_HEAD + "weight", _HEAD + "bias"} <= self._tensors.keys():
            raise UpstanderError(f"{path} is not a starter's weights: it has no head.")
        self.head = {name: self._tensors.pop(_HEAD + name) for name in ("weight", "bias")}
        self.names = [name for name in self._tensors if not name.endswith(_SCALE)]

    def __call__(self, name: str, rows: slice = slice(None)) -> NDArray[np.float32] | None:
        """What to add to those rows of a tensor, if it was changed."""
        if name not in self._tensors:
            return None
        change: NDArray[np.float32] = self._tensors[name][rows]
        if name + _SCALE in self._tensors:
            change = _PAIRS.take(change, 0).reshape(len(change), -1)
            change *= self._tensors[name + _SCALE][rows]
        return change


def write(path: Path, changes: Mapping[str, "Tensor"], head: "nn.Linear") -> None:
    tensors = {_HEAD + name: tensor for name, tensor in head.state_dict().items()}
    for name, change in changes.items():
        if change.dim() == 2 and change.shape[1] % 2 == 0:
            scale = change.abs().amax(1, keepdim=True).clamp(min=1e-12) / _ZERO
            levels = ((change / scale).round() + _ZERO).byte()
            tensors |= {name: levels[:, ::2] * 16 + levels[:, 1::2], name + _SCALE: scale}
        else:
            tensors[name] = change
    arrays = {name: t.detach().cpu().contiguous().numpy() for name, t in tensors.items()}
    write_atomically(path, save(arrays))


def apply(path: Path, network: "nn.Module") -> None:
    changes, parameters = Change(path), dict(network.named_parameters())
    for name in changes.names:
        change = changes(name)
        if name not in parameters or parameters[name].shape != np.shape(change):  # type: ignore[arg-type]
            raise UpstanderError(f"{path} was made for another encoder: {name} does not fit.")
        parameters[name].data.add_(parameters[name].new_tensor(change))
