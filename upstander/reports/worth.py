"""Holding a run's model against the starter, on messages that neither was trained on."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from upstander_common.formats.model_folder import load_model, save_model
from upstander_common.pages.worth import Estimate, Flagged, Worth
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout, Vector
from upstander_common.plan.learning import Model
from upstander_detector.detector import Detector
from upstander_detector.evaluation import intervals
from upstander_detector.files.clean import Example
from upstander_detector.model.architecture import kind_for
from upstander_detector.model.verdict import Scores


def measure(folder: Path, examples: Sequence[Example]) -> Worth | None:
    """For the model in `folder`. None if its plan knows the label of none of the examples."""
    plan, weights = load_model(folder)
    if not (usable := [e for e in examples if e.labels <= set(plan.model.known_labels)]):
        return None
    meant = [plan.model.meaning(example.labels).labels for example in usable]
    truths = np.array([[label in labels for label in plan.model.labels] for labels in meant])

    def scores(vector: Vector) -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            save_model(Path(scratch), plan, vector)
            verdicts = Detector.load(scratch).predict(example.row.text for example in usable)
        return np.array([[*verdict.scores.values()] for verdict in verdicts])

    start = as_starter(plan, weights)
    return compare(plan.model, truths, scores(weights), None if start is None else scores(start))


def as_starter(plan: ResolvedPlan, weights: Vector) -> Vector | None:
    """The weights with all their training undone, if the model is then its starter."""
    if kind_for(plan) not in ("ranked", "starters") or (plan.unclipped and not plan.model.kind):
        return None
    start = weights.copy()
    start[: Layout(plan.resolved.tensors).centres.start] = 0
    return start


def compare(
    model: Model,
    truths: NDArray[np.bool_],
    scores: Scores,
    start: Scores | None,
) -> Worth:
    """All are by message and label, and `start` is the starter's. A message that may be harmless
    and may be harmful is left out.
    """
    calm = np.isin(model.labels, model.harmless_labels)
    clear = truths[:, calm].any(1) != truths[:, ~calm].any(1)
    harmful, harm = truths[clear][:, ~calm].any(1), scores[clear][:, ~calm].sum(1)

    def flagged(harm: NDArray[np.float64], area: intervals.Figure | None) -> Flagged:
        flags = harm >= model.threshold
        caught, false_alarms = int(flags[harmful].sum()), int(flags[~harmful].sum())
        return Flagged(
            caught=caught, false_alarms=false_alarms, auc=area.estimate if area else None
        )

    own = intervals.auc(harm, harmful)
    earlier = None if start is None else start[clear][:, ~calm].sum(1)
    before = None if earlier is None else intervals.auc(earlier, harmful)
    return Worth(
        harmful=int(harmful.sum()),
        harmless=int((~harmful).sum()),
        shared=flagged(harm, own),
        start=None if earlier is None else flagged(earlier, before),
        gain=own.less(before) if own and before else None,
        kinds=_kinds(truths[clear][harmful][:, ~calm], scores[clear][harmful][:, ~calm]),
    )


def _kinds(truths: NDArray[np.bool_], scores: NDArray[np.float64]) -> Estimate | None:
    if not len(truths):
        return None
    named = intervals.accuracy(truths[np.arange(len(truths)), scores.argmax(1)]).estimate
    return named if named.low > truths.mean(0).max() else None
