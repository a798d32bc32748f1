"""A site's own model: another model's verdict in the site's labels, plus a linear correction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from upstander_common.plan.learning import Model
from upstander_detector.model.heads.linear import Head
from upstander_detector.model.ops import Array, Ops, Weights, filled, log_odds

# Beside features of length 1: how freely a correction may shift the start's logits, and scale
# them. A model that was trained on clipped gradients is often too sure of itself.
_CONSTANT, LOGIT_SCALE = 1.0, 0.3


@dataclass(frozen=True)
class PersonalHead:
    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    correction: Weights

    def logits(self, base: Head, inputs: Sequence[Array]) -> Array:
        ops, model = base.ops, base.architecture.model
        prior = relabelled(ops, model, base.logits(inputs), self.labels, self.harmless)
        read = personal_inputs(ops, inputs[:-1], prior, len(self.labels))
        return prior + read @ ops.constant(self.correction, prior)


def relabelled(
    ops: Ops, base: Model, logits: Array, labels: Sequence[str], harmless: Sequence[str]
) -> Array:
    """Harm stays what it is. Within each side, labels keep their odds if the base has them all,
    and otherwise start level.
    """
    sides = [[label for label in labels if (label in harmless) == calm] for calm in (True, False)]
    parts = []
    for side in filter(None, sides):
        if set(side) <= set(base.labels):
            known = logits[:, [base.labels.index(label) for label in side]]
            parts.append(known - ops.logsumexp(known))
        else:
            parts.append(filled(ops, logits, [-math.log(len(side))] * len(side)))
    prior = ops.joined(parts)[:, [[*sides[0], *sides[1]].index(label) for label in labels]]
    calm = np.isin(base.labels, base.harmless_labels)
    if not (calm.any() and harmless):
        return prior
    return prior + log_odds(ops, logits, calm) * ops.constant(~np.isin(labels, harmless), prior)


def personal_inputs(ops: Ops, features: Sequence[Array], prior: Array, labels: int) -> Array:
    """The members' features, a constant, and last the start's own logits, less their mean."""
    centring = ops.constant(LOGIT_SCALE * (np.eye(labels) - 1 / labels), prior)
    return ops.joined([*features, filled(ops, prior, [_CONSTANT]), prior @ centring])
