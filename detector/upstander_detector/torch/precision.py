"""Where fewer bits are used in place of float32."""

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    import torch

VARIABLE = "UPSTANDER_PRECISION"


def may_round() -> bool:
    wanted = os.environ.get(VARIABLE, "").lower() or "auto"
    if wanted not in ("auto", "float32"):
        raise UpstanderError(f"{VARIABLE} must be auto or float32, not {wanted!r:.40}.")
    return wanted == "auto"


def has_bfloat16(device: "torch.device") -> bool:
    """Only hardware counts: where it is emulated, it is slower than float32."""
    import torch

    if not may_round():
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    able = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return device.type == "cpu" and bool(able)


def mixed_precision(device: "torch.device", wanted: bool = True) -> AbstractContextManager[object]:
    """Not for private training: here a message's rounding depends on the rest of its batch."""
    import torch

    enabled = wanted and has_bfloat16(device)
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled)
