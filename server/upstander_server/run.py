"""One run, from the sites' joining to the final model. It goes on from any checkpoint."""

import logging
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import AUTHORITY, MODEL
from upstander_common.formats.model_folder import guarantee
from upstander_common.plan import PhaseName
from upstander_common.plan.layout import Layout, Vector
from upstander_common.secure_sum.identity import Trust
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask
from upstander_server.aggregation.updates import medoid
from upstander_server.lifecycle import postponing
from upstander_server.lifecycle.checkpoint import Checkpoint
from upstander_server.lifecycle.delivery import conclude
from upstander_server.lifecycle.receipts import updates_received
from upstander_server.lifecycle.retraining import inherited_weights, parent_request
from upstander_server.monitoring import spending
from upstander_server.rounds import papers, record
from upstander_server.rounds.activity import Activity, WatchedGrid
from upstander_server.rounds.evaluation import ask_for_vectors, score, validate
from upstander_server.rounds.notes import EarlyEnd, Notes
from upstander_server.rounds.roster import Roster, TooFewSitesError
from upstander_server.rounds.selection import REST_ROUNDS, Selection
from upstander_server.strategies import STRATEGIES
from upstander_server.strategies.fedavg import FedAvg
from upstander_server.strategies.secure_round import secure_round
from upstander_server.transport.grid import HopelessError
from upstander_server.transport.sites import SiteGrid

log = logging.getLogger("upstander.server")


class Run:
    def __init__(
        self, checkpoint: Checkpoint, grid: SiteGrid, folder: Path, activity: Activity | None = None
    ) -> None:
        """An experiment gives no `activity`, as nobody watches it."""
        self._progress = progress = checkpoint.progress
        self._plan = plan = progress.plan
        self._activity = activity or Activity(Notes(run=plan.resolved.run), progress.joined.names)
        self._checkpoint, self._folder = checkpoint, folder
        self._grid = WatchedGrid(grid, self._activity)
        self._layout = Layout(plan.resolved.tensors)
        if progress.stage == "complete":  # A site that was enrolled since then gets the model too.
            progress.joined.watching |= grid.enrolled().keys() - progress.joined.everyone
        received = updates_received(folder, plan.resolved.run)
        current = parent_request(folder, plan)
        self.roster = Roster(plan, grid, progress.joined, received, current, self._activity)
        self._selection = Selection(plan, progress.turns)
        self._trust = Trust((folder / AUTHORITY).read_bytes())

    def train(self) -> None:
        if self._progress.stage == "gathering":
            self._begin()
        while self._progress.stage == "training":
            self._train(self._progress.phase)

    def complete(self, finish: bool = False) -> None:
        """With `finish`, no more rounds are run."""
        progress, shortfall = self._progress, None
        log.info("%s", guarantee(self._plan))
        if self._plan.resolved.epsilon is not None:
            log.info("%s", spending.why_a_bound(self._plan))
        if progress.stage == "training":
            log.info("Resuming after round %s.", progress.round)
            self.roster.wait_for(lambda expected: expected)
        try:
            if not finish:
                self.train()
            elif progress.stage == "training":
                self._activity.ends(progress.phase, "asked")
        except TooFewSitesError as error:
            if not progress.applied:
                raise HopelessError(str(error)) from None
            shortfall = error
            self._activity.ends(progress.phase, "too few")
        if progress.stage == "gathering" and not finish:
            weights, joined = self.roster.weights, progress.joined.everyone
            self._activity.counted({node: weights.get(node, 0) for node in joined})
            postponing.postpone(self._plan, self._grid, self.roster, self._folder)
            return
        conclude(self._checkpoint, self._grid, self.roster, self._folder)
        if shortfall:
            raise UpstanderError(
                f"stopped after round {progress.round}, with the model so far in "
                f"{self._folder / MODEL}: {shortfall}"
            )

    def _begin(self) -> None:
        plan, progress = self._plan, self._progress
        start = inherited_weights(self._folder, plan)
        self.roster.gather()
        if postponing.too_little_is_new(plan, self.roster):
            return
        self.roster.wait_for_enough()
        if plan.federation.patience and not self.roster.validators():
            log.warning("Early stopping is off until a site with public data joins.")
        self._enter(plan.phases[0], self._centred() if start is None else start)
        self._validate()
        if start is not None and plan.evaluation.holdout:
            self._score()
        progress.baseline, progress.accuracy = progress.accuracy, {}
        progress.stage = "training"
        self._checkpoint.save(self._folder)

    def _centred(self) -> Vector:
        """A public site is believed. Any other can work the answer out from the bundled sentences,
        so several are asked, and the most typical answer is taken.
        """
        plan, model = self._plan, np.zeros(self._layout.size, np.float32)
        tensors, request = self._layout.split(model), messages.request(plan)
        if "judge.pull" in tensors:
            raise UpstanderError(
                "this plan needs a judge to be fitted, which Upstander no longer does. Start from "
                "one of its models, or write a new plan with upstander init."
            )
        if not (centres := [tensors[name] for name in self._layout.centre_names]):
            return model
        ends = np.cumsum([*map(len, centres)])
        trainers, count = self.roster.trainers(), 5
        panels = [[node] for node in self.roster.validators()]
        panels += [trainers[start : start + count] for start in range(0, len(trainers), count)]
        for nodes in panels:
            answers = ask_for_vectors(self._grid, plan, nodes, Ask.CENTRE, request, int(ends[-1]))
            if answers:
                for centre, values in zip(centres, np.split(medoid(answers), ends), strict=False):
                    centre[:] = values
                return model
        raise UpstanderError("no site could compute the features' centre. See the sites' logs.")

    def _enter(self, phase: PhaseName, start: Vector) -> None:
        if phase == "heads":
            papers.before_the_heads(self._grid, self._plan, self.roster, start := start.copy())
        self._checkpoint.enter(phase, start)

    def _train(self, phase: PhaseName) -> None:
        plan, progress, optimiser = self._plan, self._progress, self._checkpoint.optimiser
        later = plan.phases[plan.phases.index(phase) + 1 :]
        parts = optimiser, self.roster, self._selection, self._checkpoint.screening
        strategy = STRATEGIES[plan.strategy](plan, phase, *parts)
        strategy.summary()
        ended = False
        while not ended:
            self._fill(phase)
            self.roster.wait_for_enough()
            result = self._round(strategy)
            ended = self._judge(result, last=not later)
            if ended and later:
                self._enter(later[0], optimiser.average)
            elif ended:
                progress.stage = "trained"
            progress.line = record.line_of(result, self.roster.names, spending.highest(progress))
            self._checkpoint.save(self._folder, new_round=True)
            self.roster.received.update(record.used_in(progress.line))
            record.tell(progress.line, plan.federation.rounds)

    def _fill(self, phase: PhaseName) -> None:
        """A site that has just gone is waited for, if the next round would be short without it."""
        selection = self._selection

        def needed(expected: set[int]) -> list[int]:
            here = selection.eligible(self.roster.trainers(), phase)
            away = selection.eligible(expected & self.roster.weights.keys(), phase)
            short = len(here) < self._plan.sites_per_round
            return [node for node in away if short and not selection.resting(node)]

        self.roster.wait_for(needed)

    def _round(self, strategy: FedAvg) -> record.Round:
        progress = self._progress
        progress.round += 1
        progress.rounds_in_phase += 1
        self._activity.round = progress.round
        if self._plan.secure:
            secure_round(self._grid, strategy, self._trust, progress.round)
        else:
            arrays = messages.vector_record(strategy.optimiser.current)
            requests = strategy.configure_train(progress.round, arrays, ConfigRecord(), self._grid)
            replies = self._grid.send_and_receive(requests, timeout=self._plan.federation.deadline)
            strategy.aggregate_train(progress.round, replies)
        result = strategy.round
        progress.applied += result.applied
        if rested := self._selection.record(result.selected, result.dropped):
            names = self.roster.listed(rested)
            log.warning("Resting %s for %s rounds: too few answers in time.", names, REST_ROUNDS)
        return result

    def _judge(self, result: record.Round, last: bool) -> bool:
        """Measure the model where that is due. Returns whether the phase ends with this round."""
        plan, progress, phase = self._plan, self._progress, result.phase
        planned, stalled = progress.rounds_in_phase >= plan.rounds(phase), False
        if not planned and self._selection.exhausted(self.roster.trainers(), phase):
            self._fill(phase)
        ending = planned or self._selection.exhausted(self.roster.trainers(), phase)
        if ending and last:
            self.roster.wait_for(lambda expected: expected)
        if ending or progress.rounds_in_phase % plan.phase(phase).evaluate_every == 0:
            result.accuracy = self._validate()
            stalled = result.accuracy is not None and progress.plateau.reached(
                result.accuracy.value, plan.federation.patience, plan.federation.min_gain
            )
        # The held-out scores are spread evenly over the run, with the last at its end.
        due = progress.round * plan.evaluation.releases // plan.federation.rounds > progress.scored
        if plan.evaluation.holdout and (due or (last and (ending or stalled))):
            progress.scored += 1
            held_out = self._score()
            result.accuracy = result.accuracy or held_out
            if held_out is None:
                log.info("Too few rows are held out for their accuracy to show through noise.")
        early: EarlyEnd | None = None
        if (stalled or ending) and not planned:
            early = "flat" if stalled else "capped"
            why = "validation accuracy is flat" if stalled else "the sites here are at their cap"
            log.warning("This phase ends early: %s.", why)
        self._activity.ends(phase, early)
        return stalled or ending

    def _validate(self) -> record.Accuracy | None:
        model, nodes = self._checkpoint.optimiser.average, self.roster.validators()
        return self._kept(validate(self._grid, self._plan, nodes, self._progress.round, model))

    def _score(self) -> record.Accuracy | None:
        model, weights = self._checkpoint.optimiser.average, self.roster.weights
        sizes = {node: weights[node] for node in self.roster.trainers()}
        return self._kept(score(self._grid, self._plan, sizes, self._progress.round, model))

    def _kept(self, found: record.Accuracy | None) -> record.Accuracy | None:
        if found:
            self._progress.accuracy[found.source] = found
        return found
