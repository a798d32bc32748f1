"""The report's headline figures: the one ε, and precision, recall and F1."""

import math
from dataclasses import dataclass

import numpy as np

from upstander_common.formats.model_folder import guarantee, round_up
from upstander_server.monitoring.history import History, read_json
from upstander_server.monitoring.spending import why_a_bound

# Past this, the factor is too large for a reader to take anything from.
_TELLING_EPSILON = 12


@dataclass(frozen=True)
class Privacy:
    """`epsilon` is for the most exposed site, over every run in the model. None is no guarantee."""

    epsilon: float | None
    exact: bool
    meaning: str
    source: str = ""


def privacy(history: History) -> Privacy:
    plan = history.plan
    costs = [plan.resolved.epsilon, *(run.epsilon for run in plan.resolved.earlier)]
    if None in costs:
        return Privacy(None, False, guarantee(plan))
    this_run = max((site.epsilon or 0.0 for site in history.sites), default=0.0)
    epsilon = round_up(this_run + sum(cost or 0 for cost in costs[1:]))
    delta = plan.privacy.delta + sum(run.delta for run in plan.resolved.earlier)
    unit = "author's messages" if plan.privacy.unit == "author" else "message"
    factor = f"{math.ceil(100 * math.exp(min(epsilon, _TELLING_EPSILON))) / 100:,.2f}"
    factor = factor if epsilon <= _TELLING_EPSILON else f"e to the power of {epsilon:g}"
    trust = "That holds even against the server."
    if plan.privacy.mode == "distributed":
        trust = f"That holds if each secure sum has the noise of {plan.noise_shares} honest sites."
    runs = f" over all {len(costs)} runs" if len(costs) > 1 else ""
    meaning = (
        f"Adding or removing any one {unit} at a site makes anything that the site sent{runs}, and "
        f"so anything that the model says, at most {factor} times as likely, apart from a chance "
        f"of δ = {delta:g}. {trust} A smaller ε protects more."
    )
    if history.summary and len(costs) == 1:
        return Privacy(epsilon, True, meaning, "This is the highest in the sites' own ledgers.")
    return Privacy(epsilon, False, meaning, why_a_bound(plan))


@dataclass(frozen=True)
class Quality:
    """`confusion[i][j]` counts messages of label `i` that were given label `j`."""

    source: str
    labels: list[str]
    confusion: list[list[int]]

    @property
    def rows(self) -> int:
        return int(np.sum(self.confusion))

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.rows)

    @property
    def by_label(self) -> list[tuple[str, int, float, float, float]]:
        """Rows, precision, recall and F1, for the labels that occur as truth or as a verdict."""
        matrix = np.array(self.confusion)
        counts = zip(self.labels, matrix.diagonal(), matrix.sum(0), matrix.sum(1), strict=True)
        return [
            (label, true, right / max(given, 1), right / max(true, 1), 2 * right / (given + true))
            for label, right, given, true in counts
            if given + true
        ]

    @property
    def macro_f1(self) -> float:
        return float(np.mean([row[-1] for row in self.by_label]))


def quality(history: History) -> Quality | None:
    """From the best evidence at hand. A real server has exact counts only of public data."""
    summary, labels = history.summary, list(history.plan.model.labels)
    if summary and summary["test"]:
        return Quality("the test file", summary["test"]["labels"], summary["test"]["confusion"])
    validation = history.progress.accuracy.get("validation")
    if validation and validation.confusion:
        number, last = history.measured_in(validation), len(history.rounds)
        earlier = ", and not the final model's" * (number < last and not history.running)
        source = f"the public validation data, in round {number}{earlier}"
        return Quality(source, labels, validation.confusion)
    places = [history.folder.parent / name for name in summary["sites"]] if summary else []
    own = [found for place in places if (found := read_json(place / "evaluation.json"))]
    if not own:
        return None
    confusion = np.sum([found["confusion"] for found in own], 0).tolist()
    return Quality("the sites' held-out messages", labels, confusion)
