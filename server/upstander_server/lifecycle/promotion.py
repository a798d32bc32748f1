"""Whether a run's model is put in use at the server, and so starts the next run."""

import math

import numpy as np

from upstander_server.aggregation.screening import Screening
from upstander_server.lifecycle.checkpoint import Progress
from upstander_server.rounds.record import Accuracy
from upstander_server.strategies.fedavg import SECURE_SUM

# A first model may trade this much, beyond chance, for the sites' own labels.
_TOLERANCE = 0.05


def objection(progress: Progress, screening: Screening) -> str | None:
    """Why not, in words that follow "because"."""
    if screening.pull(SECURE_SUM)[1] > 1:
        return "the secure sums kept pulling one way, further than honest sites' messages could"
    before, after = progress.baseline, progress.latest
    if "validation" in before and "validation" in after:
        (old, old_margin), (new, margin) = (_balanced(x["validation"]) for x in (before, after))
        if new < old - math.hypot(old_margin, margin) - _TOLERANCE:
            return (
                "it tells abuse from harmless public messages far worse than the model that it "
                f"started from: its balanced accuracy is {new:.1%}, against {old:.1%}"
            )
    if held_out := after.get("held-out"):
        chance = 1 / len(progress.plan.model.labels)
        if held_out.value < chance - held_out.margin - _TOLERANCE:
            return f"its held-out accuracy of {held_out.value:.1%} is worse than guessing"
    if source := compared_on(progress):
        last, now = before[source], after[source]
        # Noised scores differ by chance, and each site compares the two exactly for itself.
        doubt = math.hypot(last.margin, now.margin) if source == "held-out" else 0
        if now.value < last.value - doubt:
            return (
                f"its {source} accuracy is {now.value:.2%}, and the last model's is "
                f"{last.value:.2%}"
            )
    return None


def compared_on(progress: Progress) -> str | None:
    """The best evidence that there is of both this run's model and the last one."""
    both = progress.baseline.keys() & progress.latest.keys()
    sources = (source for source in ("validation", "held-out") if source in both)
    return next(sources, None) if progress.plan.resolved.parent else None


def _balanced(found: Accuracy) -> tuple[float, float]:
    """The mean of the shares of abuse caught and of harmless messages passed, and its margin.
    Accuracy hides a model that catches nothing, where abuse is rare.
    """
    caught, missed, alarms, passed = found.flags or (0, 0, 0, 0)
    right, rows = np.array([caught, passed]) + 1, np.array([caught + missed, alarms + passed]) + 2
    shares = right / rows
    return float(shares.mean()), 1.96 / 2 * math.sqrt((shares * (1 - shares) / rows).sum())
