"""The device that torch runs on, and whether it uses bfloat16 there."""

from contextlib import AbstractContextManager

import torch

from upstander_common.errors import UpstanderError
from upstander_detector.model.compute import GPUS, chosen_device, may_round


def best_device() -> torch.device:
    """The one that the user chose, and otherwise a GPU if torch finds one."""
    kinds = {"cuda": torch.cuda, "mps": torch.mps}
    name = chosen_device()
    if name == "auto":
        name = next((gpu for gpu in GPUS if kinds[gpu].is_available()), "cpu")
    elif name in GPUS and not kinds[name].is_available():
        raise UpstanderError(
            f"torch {torch.__version__} finds no {name} device on this machine. "
            "Use --device cpu, or install a build of torch for your GPU."
        )
    # Otherwise a GPU may round the factors of a float32 product to ten bits.
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    return torch.device(name)


def needs_fixed_shapes(device: torch.device) -> bool:
    """A processor is quick enough on one message at a time, and a GPU is not."""
    return device.type != "cpu"


def has_bfloat16(device: torch.device) -> bool:
    """Only hardware counts: where it is emulated, it is slower than float32."""
    if not may_round():
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    able = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return device.type == "cpu" and bool(able)


def mixed_precision(device: torch.device, wanted: bool = True) -> AbstractContextManager[object]:
    """Not for private training, which stays in float32 on a GPU."""
    enabled = wanted and has_bfloat16(device)
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled)
