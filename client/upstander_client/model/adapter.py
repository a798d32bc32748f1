"""LoRA with a frozen A. Only B is trained, so averaging is exact and noise enters linearly."""

import hashlib
import math

import numpy as np
import torch
from torch import Tensor, nn

# The query and value projections, as the encoder families name them.
TARGETS = frozenset(
    ("query", "value", "q_lin", "v_lin", "query_proj", "value_proj", "q_proj", "v_proj", "q", "v")
) | {"in_proj", "Wqkv", "qkv_proj"}


def frozen_a(seed: int, name: str, rank: int, width: int) -> Tensor:
    """Random signs from SHAKE-256, which no library upgrade can change under a stored model."""
    stream = hashlib.shake_256(f"upstander A 1: {seed} {name}".encode()).digest(rank * width)
    signs = (np.frombuffer(stream, np.uint8) & 1).astype(np.float32) * 2 - 1
    return torch.from_numpy(signs.reshape(rank, width)) / math.sqrt(width)


def attach_adapter(target: nn.Linear, a: Tensor) -> nn.Linear:
    """Make `target` add B(A x) to its output, and return B, which starts at zero."""
    a = a.to(target.weight.device)
    b = nn.Linear(len(a), target.out_features, bias=False, device=a.device)
    nn.init.zeros_(b.weight)
    target.register_forward_hook(lambda _, inputs, output: output + b(inputs[0] @ a.T))
    return b
