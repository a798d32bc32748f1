"""One member in the graph, from its tokens to its pooled states."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upstander_detector.model.checkpoint import Checkpoint, Weights
from upstander_detector.model.constants import LARGEST_CUBED, block_lengths, rarity
from upstander_detector.onnx.graph import FLOAT, Graph, Value, joined
from upstander_detector.onnx.layers import Layers


class FusedMember:
    """`layers` are the states that it pools, and `lengths` has a number for each block."""

    def __init__(self, name: str, checkpoint: Checkpoint, layers: Iterable[int]) -> None:
        self.name, self.checkpoint, self.width = name, checkpoint, checkpoint.width
        self.layers = sorted({layer % (checkpoint.depth + 1) for layer in layers})
        self.lengths = [length for layer in self.layers for length in block_lengths(layer)]

    def adaptable(self, count: int) -> list[str]:
        """The query and value projections of so many of the last layers."""
        depth, (query, _, value, *_) = self.checkpoint.depth, self.checkpoint.parts
        return [
            f"{i}.{part}" for i in range(max(0, depth - count), depth) for part in (query, value)
        ]

    def feed(self, window: str) -> Iterator[tuple[str, NDArray[Any]]]:
        (ids,) = self.checkpoint.tokeniser.tokenise([window])
        yield f"{self.name}.ids", np.array(ids, np.int64)
        yield f"{self.name}.words", self.checkpoint.words(ids)

    def pooled(
        self, graph: Graph, largest: int | None, adapters: Mapping[str, Weights], own: bool
    ) -> Value:
        """With `own`, the blocks end with one more: the mean last state without the adapters."""
        layers = Layers(self.checkpoint, largest)
        ids = graph.input(f"{self.name}.ids", np.int64, None)
        states = [layers.embed(graph.input(f"{self.name}.words", np.float32, None, None))]
        plain, depth = states[0], self.checkpoint.depth
        cut = min((int(path.partition(".")[0]) for path in adapters), default=depth)
        for i in range(self.layers[-1]):
            states.append(layers.layer(i, states[-1], adapters))
            plain = layers.layer(i, plain, {}) if own and i >= cut else states[-1]
        blocks = [
            states[i].then("ReduceMean", [0]) if i else self._of_embeddings(states[0], ids)
            for i in self.layers
        ]
        return joined([*blocks, plain.then("ReduceMean", [0])] if own else blocks)

    def _of_embeddings(self, states: Value, ids: Value) -> Value:
        """As `pooling.pool_embeddings`."""
        same = ids.then("Unsqueeze", [1]).then("Equal", ids).then("Cast", to=FLOAT)
        once = same.then("ReduceSum", [0]).then("Reciprocal")
        rarities = ids.graph.constant(rarity(self.checkpoint.tokeniser.vocabulary()))
        clipped = states.then("Clip", -LARGEST_CUBED, LARGEST_CUBED)
        cubes = clipped * clipped * clipped
        return joined([_mean(states, once * rarities.then("Gather", ids)), _mean(cubes, once)])


def _mean(states: Value, weights: Value) -> Value:
    return weights @ states / weights.then("ReduceSum")
