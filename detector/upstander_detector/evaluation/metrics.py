"""How well scores match labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from upstander_common.pages.worth import Estimate
from upstander_detector.evaluation import bootstrap, intervals
from upstander_detector.evaluation.reliability import Reliability

Flags = NDArray[np.bool_]


def evaluation(
    truth: NDArray[np.int64], scores: NDArray[np.float64], labels: Sequence[str]
) -> dict[str, Any]:
    """Macro averages run over the labels that occur, as truth or as a verdict.

    `confusion[i][j]` counts messages of label `i` that were given label `j`. The areas under the
    curves are one label against the rest, and null for a label that is all or none of the truth.
    """
    every = list(range(len(labels)))
    predicted = scores.argmax(1)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=every, zero_division=0
    )
    per_class: dict[str, dict[str, Any]] = {}
    for i, label in enumerate(labels):
        ranking = (truth == i, scores[:, i])
        defined = 0 < support[i] < len(truth)
        per_class[label] = {
            "precision": float(precision[i]),
            "recall": float(recall[i]),
            "f1": float(f1[i]),
            "roc_auc": float(metrics.roc_auc_score(*ranking)) if defined else None,
            "pr_auc": float(metrics.average_precision_score(*ranking)) if defined else None,
            "support": int(support[i]),
        }
    occurring = [per_class[labels[i]] for i in np.union1d(truth, predicted)]

    def macro(key: str) -> float | None:
        values = [row[key] for row in occurring if row[key] is not None]
        return float(np.mean(values)) if values else None

    reliability = Reliability(truth, scores)
    ends = {
        "accuracy": _ends(intervals.accuracy(predicted == truth).estimate),
        "macro_f1": _ends(intervals.macro_f1(truth, predicted)),
    } | bootstrap.intervals(lambda w: {"calibration_error": reliability.error(w)}, len(truth))
    return {
        "rows": len(truth),
        "accuracy": float((predicted == truth).mean()),
        **{f"macro_{key}": macro(key) for key in ("precision", "recall", "f1")},
        **{key: macro(key) for key in ("roc_auc", "pr_auc")},
        "labels": list(labels),
        "per_class": per_class,
        "confusion": metrics.confusion_matrix(truth, predicted, labels=every).tolist(),
        "calibration_error": reliability.error(np.ones(len(truth))),
        "reliability": reliability.table(),
        "intervals": ends,
    }


def harm_figures(
    harmful: Flags, harm: NDArray[np.float64], flagged: Flags, allowed: Flags
) -> dict[str, Any]:
    """How `harm` and the actions do, whichever harmful label is meant. Null with no such rows."""
    shares = {
        "false_alarms": flagged[~harmful],
        "caught": flagged[harmful],
        "missed": allowed[harmful],
        "reviewed": ~flagged & ~allowed,
    }
    area = intervals.auc(harm, harmful)
    found = {"auc": area.estimate if area else None} | {
        name: Estimate.of_share(int(rows.sum()), len(rows)) if len(rows) else None
        for name, rows in shares.items()
    }
    values = {name: estimate and estimate.value for name, estimate in found.items()}
    return values | {"intervals": {name: _ends(estimate) for name, estimate in found.items()}}


def _ends(estimate: Estimate | None) -> list[float] | None:
    return [estimate.low, estimate.high] if estimate else None
