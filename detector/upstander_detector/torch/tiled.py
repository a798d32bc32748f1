"""Frozen linear layers, with their weights laid out once for oneDNN.

Rounding to bfloat16 magnifies a change in the last bit of a sum, and a library may add up in
another order for another shape. So that a message's score does not depend on its batch, every
product in bfloat16 has the same shape.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn

TILE = 64


class Tiled:
    """Several layers on one input, side by side. In bfloat16 the rows must fill whole tiles."""

    def __init__(self, layers: Sequence[nn.Linear], dtype: torch.dtype) -> None:
        self._layers, self._dtype = layers, dtype
        self._weight = _packed(self._joined())
        self._bias = torch.cat([layer.bias.detach() for layer in layers]).to(dtype)

    def _joined(self) -> Tensor:
        return torch.cat([layer.weight.detach().to(self._dtype) for layer in self._layers])

    @cached_property
    def transposed(self) -> Tensor:
        return _packed(self._joined().T.contiguous())

    def tiles(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.bfloat16().split(TILE) if self._dtype == torch.bfloat16 else [rows]

    def tile(self, rows: Tensor, gelu: bool = False) -> Tensor:
        return _product(rows, self._weight, self._bias, gelu)

    def __call__(self, rows: Tensor) -> Tensor:
        result: Tensor = _Product.apply(rows.to(self._dtype), self)  # type: ignore[no-untyped-call]
        return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, layer: Tiled) -> Tensor:
        ctx.layer = layer
        return torch.cat([layer.tile(tile) for tile in layer.tiles(rows)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        tiles = ctx.layer.tiles(gradient.contiguous())
        return torch.cat([_product(tile, ctx.layer.transposed, None) for tile in tiles]), None


@cache
def rows_are_independent(inputs: int, outputs: int) -> bool:
    """Whether this machine gives a row the same bits at every place in a tile."""
    dice = torch.Generator().manual_seed(0)
    weight = _packed(torch.randn(outputs, inputs, generator=dice).bfloat16())
    rows = torch.randn(TILE, inputs, generator=dice).bfloat16()
    expected = _product(rows, weight, None)
    return all(
        torch.equal(_product(rows.roll(shift, 0), weight, None), expected.roll(shift, 0))
        for shift in (1, TILE // 2 + 1)
    )


def _packed(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, TILE)
    return packed


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    after: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, *after)
    return result
