"""Stored models with a judge: one fixed hidden layer that says whether a statement is hostile.

The members have one more output, with which they defer to it. No new judge is fitted.
"""

from collections.abc import Sequence

import numpy as np

from upstander_common.task import usually_harmless
from upstander_detector.model.heads.linear import Head, Shapes
from upstander_detector.model.ops import Array

_UNITS, _GAIN = 24, 8.0


class JudgedHead(Head):
    evidence_width = 1

    @property
    def rows(self) -> int:
        return len(self.labels) + 1

    @property
    def shapes(self) -> Shapes:
        """The last row of `hidden` and of `output` is the bias."""
        width = sum(blocks.last for blocks in self.blocks)
        judge: Shapes = {"centre": (width,), "hidden": (width + 1, _UNITS)}
        judge |= {"output": (_UNITS + 1,), "pull": (1,)}
        return super().shapes | {f"judge.{name}": shape for name, shape in judge.items()}

    def logits(self, inputs: Sequence[Array]) -> Array:
        """The deferred probability is dealt out: by the judge between the harmless and the harmful
        labels, and by the members within each side.
        """
        ops, outputs = self.ops, super().logits(inputs)
        calm = np.isin(self.labels, usually_harmless(self.labels))
        logits, deferred = outputs[:, :-1], outputs[:, -1:] + self.weights["judge.pull"]
        sides = [ops.logsumexp(logits[:, np.flatnonzero(s).tolist()]) for s in (~calm, calm)]
        own_side = ops.joined(sides)[:, calm.astype(int).tolist()]
        doubt = ops.softplus(inputs[-1] * ops.constant(np.where(calm, 1, -1), logits))
        return logits + ops.softplus(deferred - doubt - own_side)

    def _evidence(self, pooled: Sequence[Array]) -> Array:
        """The log-odds that it is hostile."""
        centre, hidden, output = (
            self.weights[f"judge.{n}"] for n in ("centre", "hidden", "output")
        )
        start, parts = 0, []
        for states, blocks in zip(pooled, self.blocks, strict=True):
            own = centre[start : start + blocks.last]
            parts.append(self.ops.unit(states[:, -blocks.last :] - own))
            start += blocks.last
        units = self.ops.gelu(self.ops.joined(parts) * _GAIN @ hidden[:-1] + hidden[-1])
        return units @ output[:-1, None] + output[-1:]
