"""The starters' verdict, by itself or with the correction that sites learn together."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_common.plan.learning import Model
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.heads.linear import Head, Shapes, mean
from upstander_detector.model.ops import Array, Ops, Weights, log_odds
from upstander_detector.model.pooling import Blocks

WHITENED_DIRECTIONS = 64


class StartersHead(Head):
    """The evidence is the mean of the starters' log-odds: of harm, and then of each attribute."""

    def __init__(self, architecture: Architecture, blocks: Sequence[Blocks], ops: Ops) -> None:
        super().__init__(architecture, blocks, ops)
        self.evidence_width = rows = 1 + len(architecture.attributes)
        self._voters = {
            i: [ops.held(member.starter.change.head[key][:rows]) for key in ("weight", "bias")]
            for i, member in enumerate(architecture.members)
            if member.starter and member.votes
        }

    @property
    def feature_widths(self) -> list[int]:
        return []

    @property
    def shapes(self) -> Shapes:
        return {}

    def inputs(self, pooled: Sequence[Array]) -> list[Array]:
        return [self._evidence(pooled)]

    def logits(self, inputs: Sequence[Array]) -> Array:
        return inputs[-1][:, :1] * self.ops.constant(~self.harmless, inputs[-1])

    def attributes(self, inputs: Sequence[Array]) -> list[Array]:
        return [inputs[-1][:, 1:]]

    def _evidence(self, pooled: Sequence[Array]) -> Array:
        return mean(
            [
                pooled[i][:, -self.blocks[i].last :] @ weight.T + bias
                for i, (weight, bias) in self._voters.items()
                if i < len(pooled)
            ]
        )


class CorrectedHead(Head):
    """With every trained weight at zero it is the starters' verdict. The members have a row for
    each label, and one for each attribute that some site answers.
    """

    def __init__(self, architecture: Architecture, blocks: Sequence[Blocks], ops: Ops) -> None:
        super().__init__(architecture, blocks, ops)
        self._starters = StartersHead(architecture, blocks, ops)
        self.evidence_width = self._starters.evidence_width
        self.weights |= {name: ops.held(values) for name, values in self.geometry.items()}
        model, calm = architecture.model, self.harmless
        if unknown := set(model.taught) - set(architecture.attributes):
            raise UpstanderError(f"model.meanings: this starter has no attribute {min(unknown)}.")
        # From the evidence to the rows. Each side's labels share its probability.
        self._spread = np.zeros((self.evidence_width, self.rows), np.float32)
        self._shares = np.zeros(self.rows, np.float32)
        if calm.any():
            self._spread[0, : len(calm)] = ~calm
            self._shares[: len(calm)] = -np.log(np.where(calm, calm.sum(), (~calm).sum()))
        for row, name in enumerate(model.taught, len(calm)):
            self._spread[1 + architecture.attributes.index(name), row] = 1

    @property
    def rows(self) -> int:
        return len(self.labels) + len(self.architecture.model.taught)

    @cached_property
    def geometry(self) -> dict[str, Weights]:
        """Where public messages lie in each starter's features, which are of the usual layers."""
        usual = self.architecture.model.layers == Model.model_fields["layers"].default
        return {
            f"{member.name}.{key}": values
            for member in self.architecture.members
            if member.starter and member.votes and usual
            for key, values in member.starter.geometry.items()
        }

    @property
    def shapes(self) -> Shapes:
        shapes = super().shapes
        if self.architecture.kind == "starters":
            return {name: shape for name, shape in shapes.items() if name not in self.geometry}
        for member, blocks in zip(self.architecture.members, self.blocks, strict=True):
            shape = len(blocks.sizes), WHITENED_DIRECTIONS, blocks.last
            shapes |= {f"{member.name}.whitening": shape} if member.votes else {}
        return shapes

    def bounded(self, name: str, change: Weights) -> Weights:
        return super().bounded(name, change) if change.any() else self.geometry.get(name, change)

    def outputs(self, opinions: Sequence[Array], evidence: Array) -> Array:
        spread, shares = (self.ops.constant(v, evidence) for v in (self._spread, self._shares))
        return evidence @ spread + shares + mean(opinions)

    def logits(self, inputs: Sequence[Array]) -> Array:
        """Only `harm_weight` of the change in the odds of harm is kept. The rest would be the
        sites' own topics, which say little of other text.
        """
        logits = super().logits(inputs)[:, : len(self.labels)]
        if (weight := self.architecture.model.harm_weight) == 1 or not self.harmless.any():
            return logits
        change = log_odds(self.ops, logits, self.harmless) - inputs[-1][:, :1]
        return logits + change * self.ops.constant((1 - weight) * self.harmless, logits)

    def attributes(self, inputs: Sequence[Array]) -> list[Array]:
        (own,) = self._starters.attributes(inputs)
        if not self.architecture.model.taught:
            return [own]
        return [own + mean(self.opinions(inputs)) @ self.ops.constant(self._spread[1:].T, own)]

    def _whitened(self, member: int, number: int, block: Array) -> Array:
        """Damps the directions in which all messages vary most, so a clip is spent on the rest."""
        if (whitening := self.weights.get(f"{self.names[member]}.whitening")) is None:
            return block
        return block - block @ whitening[number].T @ whitening[number]

    def _evidence(self, pooled: Sequence[Array]) -> Array:
        return self._starters.inputs(pooled)[-1]
