"""Whether verdicts that are given 80% are right 80% of the time."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upstander_common.formats.files import PLOT
from upstander_detector.evaluation.bootstrap import Weights

BINS = 15


class Reliability:
    """Verdicts in bins of equal width, by their confidence."""

    def __init__(self, truth: NDArray[np.int64], scores: NDArray[np.float64]) -> None:
        self._confidence, self._right = scores.max(1), scores.argmax(1) == truth
        self._bins = np.minimum(self._confidence * BINS, BINS - 1).astype(int)

    def error(self, weights: Weights) -> float:
        """The expected calibration error: the mean gap between confidence and accuracy."""
        gaps = np.bincount(self._bins, weights * (self._confidence - self._right))
        return float(np.abs(gaps).sum() / weights.sum())

    def table(self) -> list[dict[str, float]]:
        return [
            {
                "confidence": float(self._confidence[inside].mean()),
                "accuracy": float(self._right[inside].mean()),
                "rows": int(inside.sum()),
            }
            for inside in (self._bins == number for number in np.unique(self._bins))
        ]


def plot_reliability(evaluation: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from scipy.stats import binomtest

    bins = evaluation["reliability"]
    confidence, accuracy, rows = ([b[k] for b in bins] for k in ("confidence", "accuracy", "rows"))
    tests = (binomtest(round(share * n), n) for share, n in zip(accuracy, rows, strict=True))
    figure = Figure((5, 6), layout="constrained")
    curve, counts = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    curve.plot((0, 1), (0, 1), "--", color="grey", label="Perfect calibration")
    curve.vlines(confidence, *np.transpose([test.proportion_ci() for test in tests]), alpha=0.4)
    curve.plot(confidence, accuracy, "o-", label="This model, with 95% intervals")
    title = f"Calibration error {evaluation['calibration_error']:.3f} on {sum(rows):,} messages"
    curve.set(title=title, ylabel="Share of verdicts that are right", ylim=(-0.02, 1.02))
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    counts.bar([(min(int(c * BINS), BINS - 1) + 0.5) / BINS for c in confidence], rows, 0.9 / BINS)
    counts.set(xlabel="Confidence", ylabel="Messages", xlim=(0, 1.02))
    image, about = io.BytesIO(), {"Title": PLOT.mark.decode()}
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150, metadata=about)
    PLOT.write(path, image.getvalue())
