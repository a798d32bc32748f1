"""The federation's accuracy: exact from a public site, or noised from held-out rows."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid

from upstander_common import messages
from upstander_common.errors import Rejected
from upstander_common.layout import Vector
from upstander_common.messages import Ask, Task
from upstander_common.plan import ResolvedPlan
from upstander_common.wire import new_message
from upstander_server.rounds import Accuracy

_Z95 = 1.96


def ask_for_vectors(
    grid: Grid, plan: ResolvedPlan, nodes: Collection[int], ask: Ask, content: RecordDict, size: int
) -> Iterator[Vector]:
    """The usable answers. A site that gives none is passed over."""
    requests = [new_message(content, node, ask) for node in nodes]
    for reply in grid.send_and_receive(requests, timeout=plan.federation.deadline):
        with suppress(Rejected):
            yield messages.read_vector(messages.content_of(reply).get("vector"), size)


def measure(
    grid: Grid, plan: ResolvedPlan, nodes: Collection[int], ask: Ask, number: int, model: Vector
) -> Accuracy | None:
    content = messages.request(plan, Task(round=number), messages.vector_record(model))
    counts = list(ask_for_vectors(grid, plan, nodes, ask, content, 2))
    right, wrong = np.reshape(counts, (-1, 2)).sum(0).tolist()
    if ask is Ask.VALIDATE:
        return estimate(right, wrong, 0, "validation")
    noise = plan.resolved.noise.evaluation * math.sqrt(len(counts))
    return estimate(right, wrong, noise, "held-out")


def estimate(right: float, wrong: float, noise: float, source: str) -> Accuracy | None:
    """`noise` is the standard deviation in each count. None if the counts are mostly noise."""
    rows = right + wrong
    if rows <= 3 * noise * math.sqrt(2):
        return None
    value = min(max(right / rows, 0.0), 1.0)
    # Agresti and Coull's interval, which stays open at 0 and 1, plus noise by the delta method.
    p = (value * rows + 2) / (rows + 4)
    variance = p * (1 - p) / (rows + 4) + (noise / rows) ** 2 * (value**2 + (1 - value) ** 2)
    return Accuracy(value, _Z95 * math.sqrt(variance), round(rows), source)


class Plateau:
    """Early stopping: `patience` validations in a row that do not beat the best by `min_gain`."""

    def __init__(self, patience: int | None, min_gain: float) -> None:
        self._patience, self._min_gain = patience, min_gain
        self._best, self._stale = -math.inf, 0

    def reached(self, accuracy: float) -> bool:
        if accuracy > self._best + self._min_gain:
            self._best, self._stale = accuracy, 0
        else:
            self._stale += 1
        return self._patience is not None and self._stale >= self._patience
