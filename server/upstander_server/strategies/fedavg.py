"""FedAvg: the mean of the sites' changes after local steps, weighted by shard size."""

import logging
import math
from collections.abc import Collection, Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from upstander_common.adam import learning_rate
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.layout import Layout
from upstander_common.plan.newton import Newton
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask, Task
from upstander_server.aggregation.optimiser import Optimiser, step_size
from upstander_server.aggregation.screening import Screening
from upstander_server.aggregation.updates import Total, norm_bound, reach, sum_bound, total_weight
from upstander_server.rounds.record import Round
from upstander_server.rounds.roster import Roster
from upstander_server.rounds.selection import Selection

log = logging.getLogger("upstander.server")

# A round that reaches less than this share of a usual round's data takes a shorter step.
_THIN_ROUND = 0.5

SECURE_SUM = -1
"""It is screened as if it were one site, with this for its node."""


class FedAvg(Strategy):
    """One phase of a run. Sizes are noised counts, and updates are added up as they come."""

    def __init__(
        self,
        plan: ResolvedPlan,
        phase: PhaseName,
        optimiser: Optimiser,
        roster: Roster,
        selection: Selection,
        screening: Screening,
    ) -> None:
        self.plan, self.phase, self.roster, self.selection = plan, phase, roster, selection
        self.size = Layout(plan.resolved.tensors).trained(phase)
        self.optimiser, self._screening = optimiser, screening
        self.round = Round(0, phase, [], plan.federation.max_update_bytes)

    def task(self) -> Task:
        rate = step_size(self.plan, self.phase, self._usual_weight())
        rows = self._usual_weight() * self.plan.model.public_basis
        return Task(round=self.round.number, phase=self.phase, step_size=rate, rows=rows)

    def begin_round(self, number: int) -> None:
        selected = self.selection.choose(self.roster.trainers(), self.phase)
        self.round = Round(number, self.phase, selected, self.round.max_bytes)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.begin_round(server_round)
        content = messages.request(self.plan, self.task(), arrays)
        return [self.roster.message(content, node, Ask.TRAIN) for node in self.round.selected]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        plan, settings, rate = self.plan, self.plan.federation, self.task().step_size
        newton = self._newton()
        total, included = Total(plan, self.size), []
        furthest = reach(plan, self.phase, rate, self.size)

        def add(node: int, content: RecordDict) -> None:
            change = messages.read_update(settings, content.get("vector"), self.size)
            bound = norm_bound(plan, self.phase, self.roster.claims[node], rate, self.size)
            length = float(np.linalg.norm(change))
            impossible = length > bound and not settings.max_update_norm
            if impossible and settings.aggregator != "mean":
                # Trimmed, it would still tip every value its way.
                raise Rejected(Reason.OUT_OF_RANGE)
            if length > bound:
                change *= bound / length
                self.round.shortened.append(node)
            if math.isfinite(furthest):
                self._screening.note(node, change, furthest, plan.privacy.mode != "off", impossible)
            total.add(change, self.roster.weights[node])
            included.append(node)

        self.round.take(self.round.selected, replies, add)
        self.round.applied = self._quorate(included)
        if self.round.applied:
            step, divisor = total.result(), self._divisor(included)
            step /= divisor
            # Only in a mean does each update count for a known share, which can be taken back.
            for node in included if settings.aggregator == "mean" and furthest < math.inf else ():
                self._screening.applied(node, furthest * self.roster.weights[node] / divisor)
            for node, finding in self._screening.findings(self.roster.weights).items():
                self.roster.exclude(node, finding)
                self.round.excluded.append(node)
                step -= self._screening.contribution(node)
            self.optimiser.step(step, newton)
        arrays = messages.vector_record(self.optimiser.current) if self.round.applied else None
        return arrays, MetricRecord({"sites": len(included)})

    def round_weight(self) -> float:
        return max(sum(self.roster.weights[node] for node in self.round.selected), 1.0)

    def weighted_changes(self, secure_sum: NDArray[np.float64]) -> NDArray[np.float64]:
        """In a secure sum each site has scaled its own change by its share of the round's data."""
        return secure_sum * self.round_weight()

    def apply_sum(self, secure_sum: NDArray[np.float64], included: Collection[int]) -> None:
        """Nobody's part in it can be seen or changed, so a sum that honest sites of these sizes
        cannot have given is left out whole.
        """
        if not self._quorate(included):
            return
        plan, changes, rate = self.plan, self.weighted_changes(secure_sum), self.task().step_size
        sizes = [self.roster.weights[node] for node in included]
        if np.linalg.norm(changes) > sum_bound(plan, self.phase, sizes, rate, self.size):
            self.round.dropped |= dict.fromkeys(included, Reason.OUT_OF_RANGE)
            return
        changes /= self._divisor(included)
        if math.isfinite(furthest := reach(plan, self.phase, rate, self.size)):
            self._screening.note(SECURE_SUM, changes.astype(np.float32), furthest, False, False)
        self.round.applied = True
        self.optimiser.step(changes, self._newton())

    def _newton(self) -> Newton | None:
        ranked = self.plan.model.public_basis
        return Newton(self.plan, self.phase, self._usual_weight()) if ranked else None

    def _quorate(self, included: Collection[int]) -> bool:
        quorum = math.ceil(self.plan.federation.quorum * len(self.round.selected) - 1e-9)
        return len(included) >= max(quorum, 1)

    def _divisor(self, included: Collection[int]) -> float:
        """Without the floor, a round of only tiny shards would move the model by their noise."""
        weight = total_weight(self.plan, [self.roster.weights[node] for node in included])
        return max(weight, _THIN_ROUND * self._usual_weight(), 1)

    def _usual_weight(self) -> float:
        weights = self.roster.weights
        share = min(self.plan.sites_per_round / max(len(weights), 1), 1)
        return total_weight(self.plan, weights.values()) * share

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Nothing: the ServerApp scores the running average, on a schedule of its own."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        plan, pace = self.plan, f"step size {self.task().step_size:.3g}"
        if newton := self._newton():
            pace = "Newton steps in a public basis"
            pace += f", {newton.adapters_share:.0%} of the clip for adapters" * (
                self.phase != "heads"
            )
        elif plan.optimiser != "sgd":
            pace = f"{plan.optimiser} at {learning_rate(plan, self.phase):g}"
        log.info(
            "Training the %s phase with %s: %s rounds, %s values in an update, %s.",
            *(self.phase, type(self).__name__, plan.rounds(self.phase), f"{self.size:,}", pace),
        )
