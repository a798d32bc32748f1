"""The federation's accuracy: exact from a public site, or noised from held-out rows."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid
from numpy.typing import NDArray
from pydantic import BaseModel

from upstander_common.errors import Rejected
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import count_noise
from upstander_common.plan.layout import Vector
from upstander_common.wire import messages
from upstander_common.wire.codec import new_message
from upstander_common.wire.messages import Ask, Task
from upstander_server.rounds.record import Accuracy

_Z95 = 1.96
_DEVIATIONS = 5


def ask_sites(
    grid: Grid, plan: ResolvedPlan, nodes: Collection[int], ask: Ask, content: RecordDict, size: int
) -> Iterator[tuple[int, Vector, RecordDict]]:
    """The usable answers, each with its site and its vector. A site with none is passed over."""
    requests = [new_message(content, node, ask) for node in nodes]
    timeout = plan.federation.prepare_timeout if ask is Ask.CENTRE else plan.federation.deadline
    for reply in grid.send_and_receive(requests, timeout=timeout):
        with suppress(Rejected):
            answer = messages.content_of(reply)
            if messages.size_of(answer) <= plan.federation.max_update_bytes:
                vector = messages.read_vector(answer.get("vector"), size)
                yield reply.metadata.src_node_id, vector, answer


def ask_for_vectors(
    grid: Grid, plan: ResolvedPlan, nodes: Collection[int], ask: Ask, content: RecordDict, size: int
) -> list[Vector]:
    return [vector for _, vector, _ in ask_sites(grid, plan, nodes, ask, content, size)]


def validate(
    grid: Grid, plan: ResolvedPlan, nodes: Collection[int], number: int, model: Vector
) -> Accuracy | None:
    content = messages.request(plan, Task(round=number), messages.vector_record(model))
    labels, harmless = (
        len(plan.model.labels),
        np.isin(plan.model.labels, plan.model.harmless_labels),
    )
    confusion, flags, loss = np.zeros((labels, labels), np.int64), np.zeros(4, np.int64), 0.0
    for _, vector, answer in ask_sites(grid, plan, nodes, Ask.VALIDATE, content, labels**2 + 1):
        own = vector[:-1].clip(0).reshape(labels, labels).astype(np.int64)
        confusion, loss = confusion + own, loss + max(float(vector[-1]), 0)
        try:
            flags += messages.read_vector(answer.get("flags"), 4).clip(0).astype(np.int64)
        except Rejected:
            flags += flags_in(own, harmless)
    right, rows = int(confusion.trace()), int(confusion.sum())
    if (found := estimate(right, rows - right, 0, "validation")) is None:
        return None
    counts = cast(tuple[int, int, int, int], tuple(flags.tolist()))
    return replace(
        found, confusion=confusion.tolist(), flags=counts, loss=loss / rows, round=number
    )


def flags_in(confusion: NDArray[np.int64], harmless: NDArray[np.bool_]) -> list[int]:
    """As `Accuracy.flags`, if a message counts as flagged when its likeliest label is harmful."""
    sides = (~harmless, harmless)
    return [int(confusion[truth][:, given].sum()) for truth in sides for given in sides]


def score(
    grid: Grid, plan: ResolvedPlan, sizes: Mapping[int, float], number: int, model: Vector
) -> Accuracy | None:
    """On the sites' held-out rows. None counts for more than a site of its size could hold out."""
    content = messages.request(plan, Task(round=number), messages.vector_record(model))
    noise, share, counts = plan.resolved.noise.evaluation, plan.evaluation.holdout, []
    for node, answer, _ in ask_sites(grid, plan, sizes, Ask.SCORE, content, 2):
        held = (sizes[node] + _DEVIATIONS * count_noise(plan)) * share / (1 - share)
        most = held + _DEVIATIONS * (math.sqrt(held) + 2 * noise + 1)
        counts.append(answer * most / max(float(np.abs(answer).sum()), most))
    right, wrong = np.reshape(counts, (-1, 2)).sum(0).tolist()
    found = estimate(right, wrong, noise * math.sqrt(len(counts)), "held-out")
    return found and replace(found, round=number)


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


class Plateau(BaseModel):
    """Early stopping: `patience` validations in a row that do not beat the best by `min_gain`."""

    best: float | None = None
    stale: int = 0

    def reached(self, accuracy: float, patience: int | None, min_gain: float) -> bool:
        if self.best is None or accuracy > self.best + min_gain:
            self.best, self.stale = accuracy, 0
        else:
            self.stale += 1
        return patience is not None and self.stale >= patience
