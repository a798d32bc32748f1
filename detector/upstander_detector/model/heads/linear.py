"""A linear layer on each member's centred and normalised blocks, and the mean of their logits."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np

from upstander_common.plan.newton import BIAS_FEATURE
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.ops import Array, Ops, Weights, filled
from upstander_detector.model.pooling import Blocks

Shapes = dict[str, tuple[int, ...]]

# How far a weight may be from where it starts. Training does not reach these.
_HEAD_BOUND, _USUAL_BOUND = 200.0, 1000.0


class Head:
    """Its steps are apart so that training can keep `inputs` from round to round, and take its loss
    of `outputs`. `inputs` has each member's features and, last, the evidence: what the head knows
    of a window without any trained weight.
    """

    evidence_width = 0

    def __init__(self, architecture: Architecture, blocks: Sequence[Blocks], ops: Ops) -> None:
        self.architecture, self.blocks, self.ops = architecture, blocks, ops
        self.names, self.labels = architecture.model.short_names, architecture.model.labels
        self.harmless = np.isin(self.labels, architecture.model.harmless_labels)
        self.weights: dict[str, Array] = {
            name: ops.held(np.zeros(shape, np.float32)) for name, shape in self.shapes.items()
        }

    @cached_property
    def geometry(self) -> dict[str, Weights]:
        """Values that come with a member, and that no site need find."""
        return {}

    @property
    def rows(self) -> int:
        """How many logits each member gives."""
        return len(self.labels)

    @property
    def feature_widths(self) -> list[int]:
        return [sum(blocks.by_layer) + 1 for blocks in self.blocks]

    @property
    def shapes(self) -> Shapes:
        """Of its tensors in the model's vector."""
        shapes: Shapes = {}
        for name, blocks, width in zip(self.names, self.blocks, self.feature_widths, strict=True):
            shapes |= {f"{name}.head": (self.rows, width), f"{name}.centre": (blocks.width,)}
        return shapes

    def bounded(self, name: str, change: Weights) -> Weights:
        """What counts of a tensor's values, which may be a hostile server's."""
        bound = _HEAD_BOUND if name.endswith(".head") else _USUAL_BOUND
        return change.clip(-bound, bound)

    def load(self, tensors: Mapping[str, Weights]) -> None:
        self.weights |= {n: self.ops.held(self.bounded(n, tensors[n])) for n in self.shapes}

    def inputs(self, pooled: Sequence[Array]) -> list[Array]:
        """If only the first members have read the window, the others are taken to find it usual."""
        features = []
        for i, name in enumerate(self.names):
            centre = self.weights[f"{name}.centre"]
            states = pooled[i] if i < len(pooled) else filled(self.ops, pooled[0], centre)
            features.append(self._features(i, states - centre))
        return [*features, self._evidence(pooled)]

    def opinions(self, inputs: Sequence[Array]) -> list[Array]:
        """Each member's logits."""
        return [x @ self.weights[f"{n}.head"].T for n, x in zip(self.names, inputs, strict=False)]

    def outputs(self, opinions: Sequence[Array], evidence: Array) -> Array:
        return mean(opinions)

    def logits(self, inputs: Sequence[Array]) -> Array:
        """By label."""
        return self.outputs(self.opinions(inputs), inputs[-1])

    def attributes(self, inputs: Sequence[Array]) -> list[Array]:
        """Their logits as one matrix, if the model has any."""
        return []

    def _features(self, member: int, centred: Array) -> Array:
        sizes, length = self.blocks[member].sizes, self.architecture.length
        whole, start, parts = math.hypot(*(weight for _, weight in sizes)), 0, []
        for number, (width, weight) in enumerate(sizes):
            block = self._whitened(member, number, centred[:, start : start + width])
            parts.append(self.ops.unit(block) * (length * weight / whole))
            start += width
        return self.ops.joined([*parts, filled(self.ops, centred, [length * BIAS_FEATURE])])

    def _whitened(self, member: int, number: int, block: Array) -> Array:
        return block

    def _evidence(self, pooled: Sequence[Array]) -> Array:
        return pooled[0][:, :0]


def mean(values: Sequence[Array]) -> Array:
    return values[0] if len(values) == 1 else reduce(add, values) / float(len(values))
