"""How well scores match labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from upstander_detector.evaluation.bootstrap import Ranking, Weights, intervals, or_none
from upstander_detector.evaluation.calibration import Calibration
from upstander_detector.evaluation.reliability import Reliability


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

    reliability, cells = Reliability(truth, scores), truth * len(labels) + predicted

    def resampled(weights: Weights) -> dict[str, float]:
        confusion = np.bincount(cells, weights, len(labels) ** 2).reshape(len(labels), -1)
        right, either = confusion.diagonal(), confusion.sum(0) + confusion.sum(1)
        return {
            "accuracy": right.sum() / weights.sum(),
            "macro_f1": (2 * right[either > 0] / either[either > 0]).mean(),
            "calibration_error": reliability.error(weights),
        }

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
        "intervals": intervals(resampled, len(truth)),
    }


def harm_figures(
    harmful: NDArray[np.bool_], harm: NDArray[np.float64], calibration: Calibration
) -> dict[str, Any]:
    """How `harm` and the actions do, whichever harmful label is meant. Null with no such rows."""
    ranking, every = Ranking(harm, harmful, ~harmful), np.ones(len(harm), bool)
    flagged, allowed = harm >= calibration.flag, harm < calibration.review
    shares = {
        "false_alarms": (flagged, ~harmful),
        "caught": (flagged, harmful),
        "missed": (allowed, harmful),
        "reviewed": (~flagged & ~allowed, every),
    }

    def figures(weights: Weights) -> dict[str, float]:
        found = {"auc": ranking.auc(weights)}
        for name, (counted, among) in shares.items():
            total = (weights * among).sum()
            found[name] = float((weights * (counted & among)).sum() / total) if total else math.nan
        return found

    exact = {name: or_none(value) for name, value in figures(np.ones(len(harm))).items()}
    return exact | {"intervals": intervals(figures, len(harm))}
