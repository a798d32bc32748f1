"""One run, from the sites' joining to the final model."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord
from flwr.serverapp import Grid

from upstander_common import messages
from upstander_common.errors import UpstanderError
from upstander_common.folders import AUTHORITY, MODEL, ROUNDS
from upstander_common.layout import Layout, Vector
from upstander_common.messages import Ask
from upstander_common.model_folder import guarantee, save_model
from upstander_common.plan import PHASES, PhaseName, ResolvedPlan
from upstander_common.secure_sum.identity import Trust
from upstander_common.wire import new_message
from upstander_server import rounds
from upstander_server.evaluation import Plateau, ask_for_vectors, measure
from upstander_server.roster import Roster, TooFewSitesError
from upstander_server.secure_round import secure_round
from upstander_server.selection import Selection
from upstander_server.strategies import STRATEGIES
from upstander_server.strategies.fedavg import FedAvg

log = logging.getLogger("upstander.server")


class Run:
    def __init__(
        self, plan: ResolvedPlan, grid: Grid, names: Mapping[int, str], folder: Path
    ) -> None:
        self._plan, self._grid, self._folder = plan, grid, folder
        self._layout = Layout(plan.resolved.tensors)
        self._roster, self._selection = Roster(plan, grid, names), Selection(plan)
        self._trust = Trust((folder / AUTHORITY).read_bytes())
        self._model: Vector = np.zeros(self._layout.size, np.float32)
        self._number = self._applied = self._scored = 0

    def complete(self) -> None:
        log.info(guarantee(self._plan))
        self._roster.gather()
        self._roster.wait_for_enough()
        if self._plan.federation.patience and not self._roster.validators():
            log.warning("Early stopping is off until a site with public data joins.")
        self._centre()
        try:
            phases = [phase for phase in PHASES if self._plan.rounds(phase)]
            for phase in phases:
                self._train(phase, last=phase == phases[-1])
        except TooFewSitesError as error:
            self._deliver()
            raise UpstanderError(
                f"stopped after round {self._number}, with the model so far in "
                f"{self._folder / MODEL}: {error}"
            ) from None
        self._deliver()
        log.info("The run is complete. The model is in %s.", self._folder / MODEL)

    def _centre(self) -> None:
        """Any site can compute the bundled sentences' mean, so the first good answer is taken."""
        plan, centres = self._plan, self._model[self._layout.centres]
        for node in self._roster.validators() + self._roster.trainers():
            request = messages.request(plan)
            for found in ask_for_vectors(
                self._grid, plan, [node], Ask.CENTRE, request, len(centres)
            ):
                centres[:] = found
                return
        raise UpstanderError("no site could compute the features' centre. See the sites' logs.")

    def _train(self, phase: PhaseName, last: bool) -> None:
        plan, federation = self._plan, self._plan.federation
        strategy = STRATEGIES[plan.strategy](
            plan, phase, self._model, self._roster, self._selection
        )
        strategy.summary()
        plateau = Plateau(federation.patience, federation.min_gain)
        for step in range(1, plan.rounds(phase) + 1):
            self._roster.wait_for_enough()
            self._number += 1
            self._round(strategy)
            self._model, result = strategy.optimiser.average, strategy.round
            self._applied += result.applied
            last_planned, stalled = step == plan.rounds(phase), False
            ending = last_planned or self._selection.exhausted(self._roster.trainers(), phase)
            if ending or step % plan.phase(phase).evaluate_every == 0:
                result.accuracy = self._measure(Ask.VALIDATE, self._roster.validators())
                stalled = result.accuracy is not None and plateau.reached(result.accuracy.value)
            if self._score_is_due(final=last and (ending or stalled)):
                held_out = self._measure(Ask.SCORE, self._roster.trainers())
                result.accuracy = result.accuracy or held_out
                if held_out is None:
                    log.info("Too few rows are held out for their accuracy to show through noise.")
            rounds.report(self._folder / ROUNDS, result, self._roster.names, federation.rounds)
            if (stalled or ending) and not last_planned:
                why = (
                    "validation accuracy is flat" if stalled else "the sites here are at their cap"
                )
                log.warning("This phase ends early: %s.", why)
                return

    def _round(self, strategy: FedAvg) -> None:
        if self._plan.secure:
            secure_round(self._grid, strategy, self._trust, self._number)
            return
        arrays = messages.vector_record(strategy.optimiser.current)
        requests = strategy.configure_train(self._number, arrays, ConfigRecord(), self._grid)
        replies = self._grid.send_and_receive(requests, timeout=self._plan.federation.deadline)
        strategy.aggregate_train(self._number, replies)

    def _score_is_due(self, final: bool) -> bool:
        """The held-out scores are spread evenly over the run, with the last at its end."""
        settings = self._plan.evaluation
        due = self._number * settings.releases // self._plan.federation.rounds
        if not settings.holdout or not (final or due > self._scored):
            return False
        self._scored += 1
        return True

    def _measure(self, ask: Ask, nodes: list[int]) -> rounds.Accuracy | None:
        return measure(self._grid, self._plan, nodes, ask, self._number, self._model)

    def _deliver(self) -> None:
        if not self._applied:
            raise UpstanderError(
                f"no round reached its quorum, so there is no model. {self._folder / ROUNDS} "
                "gives the reason for each site."
            )
        plan = self._plan
        save_model(self._folder / MODEL, plan, self._model)
        content = messages.request(plan, vector=messages.vector_record(self._model))
        nodes = set(self._roster.names)
        requests = [new_message(content, node, Ask.FINISH) for node in nodes]
        replies = self._grid.send_and_receive(requests, timeout=plan.federation.deadline)
        served = {reply.metadata.src_node_id for reply in replies if reply.has_content()}
        if missed := sorted(map(self._roster.name, nodes - served)):
            log.warning("The model did not reach %s. Send them a copy.", ", ".join(missed))
