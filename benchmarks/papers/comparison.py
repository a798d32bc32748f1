"""A line's figures over its runs, and a paired bootstrap of its difference from another line."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000

Tested = Sequence[dict[str, Any]]


def summary(runs: Tested) -> dict[str, dict[str, float | None]]:
    return {
        key: {
            "mean": float(np.mean(values)),
            "sd": float(np.std(values, ddof=1)) if runs[1:] else None,
        }
        for key in runs[0]["figures"]
        if (values := [run["figures"][key] for run in runs if key in run["figures"]])
    }


def difference(runs: Tested, others: Tested, figure: str) -> dict[str, Any] | None:
    """The mean over paired runs, with a 95% interval. None unless each pair saw the same messages.

    Test messages are resampled, alike in all runs that share them. So the interval covers the
    choice of messages, and each line's `sd` covers the seeds.
    """
    if [run["messages"] for run in runs] != [run["messages"] for run in others]:
        return None
    gaps = np.zeros(RESAMPLES + 1)
    for run, other in zip(runs, others, strict=True):
        random, rows = np.random.default_rng(int(run["messages"][:8], 16)), len(run["truth"])
        for part in np.array_split(np.arange(RESAMPLES + 1), 20):
            weights = np.stack(
                [np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in part]
            )
            weights[part == 0] = 1
            gaps[part] += (_figure(run, weights, figure) - _figure(other, weights, figure)) / len(
                runs
            )
    return {"mean": gaps[0], "interval": np.percentile(gaps[1:], (2.5, 97.5)).tolist()}


def _figure(run: dict[str, Any], weights: NDArray[np.int64], figure: str) -> NDArray[np.float64]:
    labels = np.eye(max(*run["truth"], *run["verdicts"]) + 1)
    truth, verdicts, counts = labels[run["truth"]], labels[run["verdicts"]], weights.astype(float)
    right = counts @ (truth * verdicts)
    if figure == "accuracy":
        return np.asarray(right.sum(1) / counts.sum(1))
    either = counts @ (truth + verdicts)
    return np.asarray((2 * right / either.clip(min=1)).sum(1) / (either > 0).sum(1))
