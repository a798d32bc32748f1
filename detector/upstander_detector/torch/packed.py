"""The layers of the BERT family on a CPU, run on packed batches. No work goes on padding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from upstander_detector.model.family import NARROWEST_ROUNDED, PARTS
from upstander_detector.torch.adapter import Adapter
from upstander_detector.torch.device import has_bfloat16
from upstander_detector.torch.frozen_linear import has_onednn
from upstander_detector.torch.packing import Packing
from upstander_detector.torch.tiled import TILE, Tiled, rows_are_independent

Product = Callable[[Tensor], Tensor]


class Packed:
    """It shares the network's weights and adapters. Make a new one when the weights change."""

    def __init__(
        self, network: Any, layers: nn.ModuleList, adapters: Mapping[str, Adapter]
    ) -> None:
        config, self._network = network.config, network
        parts = PARTS[config.model_type]
        self.bfloat16 = (
            config.hidden_size >= NARROWEST_ROUNDED
            and has_bfloat16(torch.device("cpu"))
            and all(
                rows_are_independent(module.in_features, module.out_features)
                for module in layers[0].modules()
                if isinstance(module, nn.Linear)
            )
        )
        self._layers = [
            _Layer(
                [layer.get_submodule(part) for part in parts],
                [adapters.get(f"{index}.{part}") for part in parts],
                config.num_attention_heads,
                self.bfloat16,
            )
            for index, layer in enumerate(layers)
        ]

    def packing(self, lengths: Sequence[int]) -> Packing:
        return Packing(lengths, TILE if self.bfloat16 else 1)

    def run(self, tokens: Sequence[Sequence[int]]) -> tuple[Packing, Tensor, Iterator[Tensor]]:
        """The packed ids, and every state. A layer runs only when its output is asked for."""
        packing = self.packing([len(row) for row in tokens])
        ids = torch.tensor([token for i in packing.order for token in tokens[i]])
        return packing, ids, self.states(self._embed(ids, packing), packing)

    def _embed(self, ids: Tensor, packing: Packing) -> Tensor:
        network = self._network
        states = packing.pack([network.embeddings(input_ids=run) for run in packing.runs(ids)])
        if not (project := getattr(network, "embeddings_project", None)):
            return states
        return torch.cat([project(tile) for tile in states.split(TILE)])

    def states(self, hidden: Tensor, packing: Packing, start: int = 0) -> Iterator[Tensor]:
        """The input of layer `start`, then the output of each layer from that one on."""
        yield hidden
        for layer in self._layers[start:]:
            yield (hidden := layer(hidden, packing))


class _Layer:
    def __init__(
        self, parts: Sequence[Any], adapters: Sequence[Adapter | None], heads: int, bfloat16: bool
    ) -> None:
        *attention, merge, self._first_norm, up, down, self._last_norm = parts
        self._linears = (attention, [merge], [up], [down])
        *self._attention, self._merge, _, self._up, self._down, _ = adapters
        self._heads, self._bfloat16 = heads, bfloat16

    @cached_property
    def _products(self) -> list[Product]:
        dtype = torch.bfloat16 if self._bfloat16 else torch.float32
        return [Tiled(p, dtype) if has_onednn() else partial(_plain, p) for p in self._linears]

    def __call__(self, hidden: Tensor, packing: Packing) -> Tensor:
        project, merge, up, down = self._products
        projected = project(hidden).float()
        if any(adapter and adapter.active for adapter in self._attention):
            parts = zip(projected.chunk(3, 1), self._attention, strict=True)
            projected = torch.cat([_adapted(part, hidden, adapter) for part, adapter in parts], 1)
        runs = packing.runs(projected.view(len(hidden), 3, self._heads, -1))
        attended = packing.pack([_attend(run) for run in runs])
        hidden = self._first_norm(hidden + _adapted(merge(attended), attended, self._merge))
        plain = not hidden.requires_grad and not any(a and a.active for a in (self._up, self._down))
        if isinstance(up, Tiled) and isinstance(down, Tiled) and plain:
            wide = torch.cat([down.tile(up.tile(tile, gelu=True)) for tile in up.tiles(hidden)])
        else:
            inner = nn.functional.gelu(_adapted(up(hidden), hidden, self._up))
            wide = _adapted(down(inner), inner, self._down)
        output: Tensor = self._last_norm(hidden + wide)
        return output


def _adapted(output: Tensor, given: Tensor, adapter: Adapter | None) -> Tensor:
    return output + adapter(given) if adapter and adapter.active else output


def _attend(run: Tensor) -> Tensor:
    attended = nn.functional.scaled_dot_product_attention(*run.permute(2, 0, 3, 1, 4))
    return attended.transpose(1, 2).flatten(2)


def _plain(layers: Sequence[nn.Linear], rows: Tensor) -> Tensor:
    """`forward` leaves out the hooks by which adapters join the stock network."""
    outputs = [layer.forward(rows) for layer in layers]
    return torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
