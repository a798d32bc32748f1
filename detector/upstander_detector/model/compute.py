"""Where, and in how many bits, the user wants models to run.

The choices are kept in the environment, so that a command's other processes follow them.
"""

import os

from upstander_common.errors import UpstanderError

DEVICE, PRECISION = "UPSTANDER_DEVICE", "UPSTANDER_PRECISION"
GPUS = ("cuda", "mps")


def chosen_device() -> str:
    name = os.environ.get(DEVICE, "").lower() or "auto"
    if name not in ("auto", "cpu", *GPUS):
        raise UpstanderError(f"{DEVICE} must be auto, cpu, cuda or mps, not {name!r:.40}.")
    return name


def may_round() -> bool:
    wanted = os.environ.get(PRECISION, "").lower() or "auto"
    if wanted not in ("auto", "float32"):
        raise UpstanderError(f"{PRECISION} must be auto or float32, not {wanted!r:.40}.")
    return wanted == "auto"


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA raises a subclass of RuntimeError and MPS a plain one, and both say so."""
    return isinstance(error, RuntimeError) and "out of memory" in str(error)
