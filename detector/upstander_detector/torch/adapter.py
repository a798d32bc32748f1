"""LoRA with a frozen A. Only B is trained, so averaging is exact and noise enters linearly."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn

from upstander_detector.model.basis import Basis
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
        self.b = nn.Parameter(self._a.new_zeros(target.out_features, len(a)), False)
        self.bound = b_bound(a.numpy())
        self.on = True
        target.register_forward_hook(lambda _, x, output: output + self(x[0]) if self.on else None)

    @property
    def active(self) -> bool:
        return self.on and (torch.is_grad_enabled() or bool(self.b.any()))

    def __call__(self, hidden: Tensor) -> Tensor:
        return hidden.float() @ self._a.T @ self.b.mT


class RankedAdapters:
    """An adapter on every linear layer. All their Bs follow from one vector, `weights`."""

    def __init__(self, layers: nn.ModuleList, basis: Basis, length: float) -> None:
        self._basis, self._length = basis, length
        targets = {path: m for path, m in layers.named_modules() if isinstance(m, nn.Linear)}
        self.each = {p: Adapter(targets[p], torch.from_numpy(basis.inputs[p])) for p in basis.paths}
        self.weights = torch.zeros(len(basis.directions))
        self._loaded, self._moved = self.weights.clone(), False

    def loaded(self) -> bool:
        """Whether they now change anything."""
        if not torch.equal(self.weights, self._loaded):
            expanded = self._basis.expanded(self.weights.numpy(), self._length)
            for path, b in expanded.items():
                self.each[path].b.data.copy_(torch.from_numpy(b))
            self._loaded, self._moved = (
                self.weights.clone(),
                any(b.any() for b in expanded.values()),
            )
        return self._moved

    def gradient(self, gradients: Sequence[Tensor]) -> Tensor:
        """That of `weights`, from those of the Bs in the order of `each`, or a batch of them."""
        outputs, directions = self._transposed
        small = torch.stack([u @ g for u, g in zip(outputs, gradients, strict=True)], -3)
        return self._length * small.flatten(-3) @ directions

    @cached_property
    def _transposed(self) -> tuple[list[Tensor], Tensor]:
        basis, device = self._basis, next(iter(self.each.values())).b.device
        *outputs, directions = (
            torch.from_numpy(matrix.T).to(device)
            for matrix in (*map(basis.outputs.__getitem__, self.each), basis.directions)
        )
        return outputs, directions


@contextmanager
def one_for_each_row(adapters: Sequence[Adapter], rows: int) -> Iterator[list[Tensor]]:
    """Each row of a batch then passes through its own copy of each B. Yields those copies."""
    shared = [adapter.b for adapter in adapters]
    for adapter in adapters:
        adapter.b = nn.Parameter(adapter.b.expand(rows, -1, -1))
    try:
        yield [adapter.b for adapter in adapters]
    finally:
        for adapter, b in zip(adapters, shared, strict=True):
            adapter.b = b


@contextmanager
def switched_off(adapters: Collection[Adapter]) -> Iterator[None]:
    before = [adapter.on for adapter in adapters]
    for adapter in adapters:
        adapter.on = False
    try:
        yield
    finally:
        for adapter, on in zip(adapters, before, strict=True):
            adapter.on = on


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
