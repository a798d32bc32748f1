"""Frozen linear layers through oneDNN, in float32.

Torch's default on x86 is MKL, which leaves the widest instructions unused on AMD processors.
"""

import platform
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, ctx.weight.T, None), None, None


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    result: Tensor = _FrozenLinear.apply(inputs, layer.weight, layer.bias)  # type: ignore[no-untyped-call]
    return result


def has_onednn() -> bool:
    return (
        platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
    )


def speed_up(frozen: nn.Module, device: torch.device) -> None:
    if device.type == "cpu" and has_onednn():
        for layer in frozen.modules():
            if type(layer) is nn.Linear:
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
