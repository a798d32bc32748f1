"""LoRA with a frozen A. Only B is trained, so averaging is exact and noise enters linearly."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from upstander_detector.model.lora import b_bound, frozen_a

_MOST_VALUES = 25_000_000
# The query and value projections, as the encoder families name them.
_TARGETS = frozenset(
    ("query", "value", "q_lin", "v_lin", "query_proj", "value_proj", "q_proj", "v_proj", "q", "v")
) | {"in_proj", "Wqkv", "qkv_proj"}


class Adapter:
    """Makes `target` add B(A x) to its output, however often it is called. B starts at zero."""

    def __init__(self, target: nn.Linear, a: Tensor) -> None:
        self._a = a.to(target.weight.device)
        self.b = nn.Parameter(self._a.new_zeros(target.out_features, len(a)))
        self.bound = b_bound(a.numpy())
        self.on = True
        target.register_forward_hook(lambda _, x, output: output + self(x[0]) if self.on else None)

    @property
    def active(self) -> bool:
        return self.on and (torch.is_grad_enabled() or bool(self.b.any()))

    def __call__(self, hidden: Tensor) -> Tensor:
        return hidden @ self._a.T @ self.b.T


@contextmanager
def switched_off(adapters: Collection[Adapter]) -> Iterator[None]:
    for adapter in adapters:
        adapter.on = False
    try:
        yield
    finally:
        for adapter in adapters:
            adapter.on = True


def adapt(
    layers: nn.ModuleList, first: int, rank: int, scale: float, seed: int, name: str
) -> dict[str, Adapter]:
    """An adapter on each query and value projection from layer `first` on."""
    targets = {
        f"{index}.{path}": module
        for index in range(first, len(layers))
        for path, module in layers[index].named_modules()
        if isinstance(module, nn.Linear) and path.rpartition(".")[2] in _TARGETS
    }
    if not targets:
        raise ValueError("has no query or value projection to adapt.")
    if rank * sum(target.out_features for target in targets.values()) > _MOST_VALUES:
        raise ValueError(f"is too wide for model.rank = {rank}.")
    return {
        path: Adapter(
            t, torch.from_numpy(frozen_a(seed, f"{name}.{path}", rank, t.in_features, scale))
        )
        for path, t in targets.items()
    }
