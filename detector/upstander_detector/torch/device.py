"""Where models run. Asking what the user chose needs no torch.

The choice is kept in the environment, so that a command's other processes follow it.
"""

import os
from typing import TYPE_CHECKING

from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    import torch

VARIABLE = "UPSTANDER_DEVICE"
GPUS = ("cuda", "mps")


def chosen_device() -> str:
    name = os.environ.get(VARIABLE, "").lower() or "auto"
    if name not in ("auto", "cpu", *GPUS):
        raise UpstanderError(f"{VARIABLE} must be auto, cpu, cuda or mps, not {name!r:.40}.")
    return name


def best_device() -> "torch.device":
    """The one that the user chose, and otherwise a GPU if torch finds one."""
    import torch

    kinds = {"cuda": torch.cuda, "mps": torch.mps}
    name = chosen_device()
    if name == "auto":
        name = next((gpu for gpu in GPUS if kinds[gpu].is_available()), "cpu")
    elif name in GPUS and not kinds[name].is_available():
        raise UpstanderError(
            f"torch {torch.__version__} finds no {name} device on this machine. "
            "Use --device cpu, or install a build of torch for your GPU."
        )
    return torch.device(name)


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA raises a subclass of RuntimeError and MPS a plain one, and both say so."""
    return isinstance(error, RuntimeError) and "out of memory" in str(error)
