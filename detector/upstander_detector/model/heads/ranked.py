"""A correction to the starters' verdict whose weights lie in their public bases."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from upstander_detector.model.basis import BOUND
from upstander_detector.model.heads.corrected import CorrectedHead
from upstander_detector.model.heads.linear import Shapes
from upstander_detector.model.ops import Array, Weights


class RankedHead(CorrectedHead):
    """For verdicts, the basis is folded into the weights, and costs nothing.

    The starters' harm is read through the adapters, which so move it directly. Their attributes are
    not, so no training and no noise can hide a threat.
    """

    @property
    def shapes(self) -> Shapes:
        bases = zip(self.names, self.architecture.bases, strict=True)
        return {f"{name}.head": (self.rows, basis.features.shape[1] + 1) for name, basis in bases}

    def bounded(self, name: str, change: Weights) -> Weights:
        return change.clip(-BOUND, BOUND)

    def opinions(self, inputs: Sequence[Array]) -> list[Array]:
        parts = zip(self.names, self._projections, inputs, strict=False)
        return [x @ (basis @ self.weights[f"{name}.head"].T) for name, basis, x in parts]

    @cached_property
    def _projections(self) -> list[Array]:
        """The constant feature, which comes last, stays as it is."""
        padded = [np.pad(basis.features, (0, 1)) for basis in self.architecture.bases]
        for matrix in padded:
            matrix[-1, -1] = 1
        return [*map(self.ops.held, padded)]

    def _evidence(self, pooled: Sequence[Array]) -> Array:
        adapted = [x[:, : -own.last] for x, own in zip(pooled, self.blocks, strict=False)]
        harm, attributes = super()._evidence(adapted)[:, :1], super()._evidence(pooled)[:, 1:]
        return self.ops.joined([harm, attributes])


class RankedTrainingHead(RankedHead):
    """The same logits from features in the basis, so that a gradient is clipped there."""

    @property
    def feature_widths(self) -> list[int]:
        return [width for _, width in self.shapes.values()]

    def opinions(self, inputs: Sequence[Array]) -> list[Array]:
        return CorrectedHead.opinions(self, inputs)

    def _features(self, member: int, centred: Array) -> Array:
        return super()._features(member, centred) @ self._projections[member]
