"""One member in the graph, from one window's tokens to its pooled states."""

from collections.abc import Mapping

import numpy as np

from upstander_detector.model.architecture import Architecture, Member
from upstander_detector.model.basis import ADAPTERS
from upstander_detector.model.heads.linear import Shapes
from upstander_detector.model.lora import b_bound, frozen_a
from upstander_detector.model.ops import Weights
from upstander_detector.model.pooling import LARGEST_CUBED, Blocks, rarity
from upstander_detector.onnx.checkpoint import Checkpoint, NeedsTorchError
from upstander_detector.onnx.graph import FLOAT, GraphOps, Value
from upstander_detector.onnx.layers import Layers


class GraphMember:
    def __init__(self, architecture: Architecture, member: Member) -> None:
        self.name, self._architecture = member.name, architecture
        folder, max_tokens = member.files()[0], architecture.model.max_tokens
        change = member.starter.change if member.starter else None
        self.checkpoint = checkpoint = Checkpoint(folder, max_tokens, change or (lambda *_: None))
        if change and (strange := [name for name in change.names if name not in checkpoint]):
            raise NeedsTorchError(f"its encoder's file has no {strange[0]}")
        depth, (query, _, value, *_) = checkpoint.depth, checkpoint.parts
        self.blocks = Blocks.of(architecture, member, [checkpoint.width] * (depth + 1))
        adapted = range(max(0, depth - architecture.adapted_layers), depth)
        self._basis = architecture.adapters_basis(member)
        self._paths = [f"{i}.{part}" for i in adapted for part in (query, value)]

    @property
    def shapes(self) -> Shapes:
        if self._basis:
            return {f"{self.name}.{ADAPTERS}": (len(self._basis.directions),)}
        shape = self.checkpoint.width, self._architecture.model.rank
        return {f"{self.name}.adapter.{path}": shape for path in self._paths}

    def pooled(
        self, ids: Value, words: Value, adapters: Mapping[str, Weights], largest: int | None
    ) -> Value:
        """`words` are the tokens' embeddings, and `largest` is as in `Layers`."""
        layers, blocks = Layers(self.checkpoint, largest), self.blocks
        states = [layers.embed(words)]
        cut = min((int(path.partition(".")[0]) for path in adapters), default=blocks.layers[-1])
        plain = states[0]
        for i in range(blocks.layers[-1]):
            states.append(layers.layer(i, states[-1], adapters))
            plain = layers.layer(i, plain, {}) if blocks.unadapted and i >= cut else states[-1]
        parts = [
            states[i].then("ReduceMean", [0]) if i else self._of_embeddings(states[0], ids)
            for i in blocks.layers
        ]
        parts += [plain.then("ReduceMean", [0])] if blocks.unadapted else []
        return GraphOps().joined(parts)

    def adapters(self, tensors: Mapping[str, Weights]) -> dict[str, Weights]:
        """B A for each adapter that has moved, which is added to its module's weights."""
        if basis := self._basis:
            own = basis.expanded(tensors[f"{self.name}.{ADAPTERS}"], self._architecture.length)
            return {path: b @ basis.inputs[path] for path, b in own.items() if b.any()}
        model, seed, merged = self._architecture.model, self._architecture.seed, {}
        for path in self._paths:
            if (b := tensors[f"{self.name}.adapter.{path}"]).any():
                a = frozen_a(seed, f"{self.name}.{path}", model.rank, len(b), model.adapter_scale)
                merged[path] = b.clip(-b_bound(a), b_bound(a)) @ a
        return merged

    def _of_embeddings(self, states: Value, ids: Value) -> Value:
        same = ids.then("Unsqueeze", [1]).then("Equal", ids).then("Cast", to=FLOAT)
        once = same.then("ReduceSum", np.array([0])).then("Reciprocal")
        rarities = ids.graph.constant(rarity(self.checkpoint.tokeniser.vocabulary()))
        clipped = states.then("Clip", -LARGEST_CUBED, LARGEST_CUBED)
        cubes, rare = clipped * clipped * clipped, once * rarities.then("Gather", ids)
        return GraphOps().joined([_mean(states, rare), _mean(cubes, once)])


def _mean(states: Value, weights: Value) -> Value:
    return weights @ states / weights.then("ReduceSum")
