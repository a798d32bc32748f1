"""From pooled states to logits, in the graph. Each function names the torch code that it follows.

Every value is a matrix of one row.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan.learning import Model
from upstander_common.task import ATTRIBUTES, usually_harmless
from upstander_detector.model import constants
from upstander_detector.model.checkpoint import Weights
from upstander_detector.onnx.graph import Value, joined
from upstander_detector.onnx.member import FusedMember

Mask = NDArray[np.bool_]


def head_inputs(
    member: FusedMember, centred: Value, whitening: Weights | None, length: float
) -> Value:
    """`LinearHead.inputs` and `WhitenedHead.inputs`."""
    count = len(member.lengths)
    blocks = centred.columns(range(count * member.width)).then("Reshape", [count, 1, -1])
    if whitening is not None:
        blocks = blocks - blocks @ whitening.transpose(0, 2, 1) @ whitening
    scales = length * np.array(member.lengths) / math.hypot(*member.lengths)
    features = (_unit(blocks) * scales[:, None, None]).then("Reshape", [1, -1])
    return joined([features, centred.graph.constant([[length * constants.HEAD_CONSTANT]])])


def corrected(model: Model, opinion: Value, evidence: Value) -> tuple[Value, Value]:
    """`Correction`: logits by label and by attribute, from the heads' and the starter's."""
    calm, labels = np.isin(model.labels, model.harmless_labels), len(model.labels)
    harm, attributes = evidence.split([1, len(ATTRIBUTES)])
    logits = opinion.columns(range(labels))
    if model.taught:
        taught = opinion.columns(range(labels, labels + len(model.taught)))
        attributes = attributes + taught @ np.equal.outer(model.taught, ATTRIBUTES).astype(float)
    if calm.any():
        shares = -np.log(np.where(calm, calm.sum(), (~calm).sum()))
        logits = logits + harm * (~calm).astype(float) + shares
        logits = logits + (_odds(logits, calm) - harm) * ((1 - model.harm_weight) * calm)
    return logits, attributes


def judged(
    labels: Sequence[str], opinion: Value, blocks: Sequence[Value], judge: Mapping[str, Weights]
) -> Value:
    """`Judge.evidence` and `settle`, from each member's last block less the judge's centre."""
    calm, hidden, output = (
        np.isin(labels, usually_harmless(labels)),
        judge["hidden"],
        judge["output"],
    )
    features = joined([_unit(block) for block in blocks]) * constants.JUDGE_GAIN
    hostility = (features @ hidden[:-1] + hidden[-1]).then("Gelu") @ output[:-1, None] + output[-1]
    logits, deferred = opinion.split([len(labels), 1])
    sides = joined([_total(logits, ~calm), _total(logits, calm)]).columns(calm)
    doubt = (hostility * np.where(calm, 1.0, -1.0)).then("Softplus")
    gain: Value = deferred + judge["pull"] - doubt - sides
    return logits + gain.then("Softplus")


def relabelled(base: Model, logits: Value, labels: Sequence[str], harmless: Sequence[str]) -> Value:
    """`Relabelling`."""
    calm = np.isin(base.labels, base.harmless_labels)
    sides = [[label for label in labels if (label in harmless) == side] for side in (True, False)]
    parts = []
    for side in filter(None, sides):
        if set(side) <= set(base.labels):
            parts.append(logits.columns(map(base.labels.index, side)).then("LogSoftmax"))
        else:
            parts.append(logits.graph.constant(np.full((1, len(side)), -math.log(len(side)))))
    prior = joined(parts).columns(map([*sides[0], *sides[1]].index, labels))
    if calm.any() and harmless:
        return prior + _odds(logits, calm) * (~np.isin(labels, harmless)).astype(float)
    return prior


def personalised(inputs: Sequence[Value], prior: Value, correction: Weights) -> Value:
    """`PersonalEnsemble.decide`."""
    centred = prior - prior.then("ReduceMean", [1])
    constant = prior.graph.constant([[constants.PERSONAL_CONSTANT]])
    return prior + joined([*inputs, constant, centred * constants.LOGIT_SCALE]) @ correction


def _unit(blocks: Value) -> Value:
    return blocks / blocks.then("ReduceL2", [-1]).then("Max", constants.SHORTEST_BLOCK)


def _odds(logits: Value, calm: Mask) -> Value:
    return _total(logits, ~calm) - _total(logits, calm)


def _total(logits: Value, among: Mask) -> Value:
    return logits.columns(np.flatnonzero(among)).then("ReduceLogSumExp", [1])
