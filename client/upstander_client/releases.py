"""Every value that a private site computes from its data for the server. None leaves unbooked."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from upstander_client.data.split import position
from upstander_client.privacy.budget import Budget
from upstander_client.privacy.noise import Randomness
from upstander_client.site import Site
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard
from upstander_client.training.trainer import Trainer, count_deviation
from upstander_client.training.workshop import Workshop
from upstander_common.errors import Reason, Rejected
from upstander_common.layout import Vector
from upstander_common.messages import Task
from upstander_common.plan import Release, ResolvedPlan

Values = NDArray[np.float64]


class Releases:
    """One site in one run, whose plan it has accepted."""

    def __init__(self, site: Site, plan: ResolvedPlan, randomness: Randomness) -> None:
        self._site, self._plan, self._randomness = site, plan, randomness
        workshop = Workshop.of(plan)
        self._ensemble = workshop.ensemble
        ledger, budget = site.ledger, Budget(site.ledger, site.policy)
        budget.open_run(plan)
        self._may_be_spent = budget.may_be_spent(plan)
        # A message with conflicting labels is booked though unused. Otherwise one added label
        # could change how much budget another row has left.
        units = {e.unit: ledger.tag(e.unit) for e in site.data.examples + site.data.conflicting}
        admitted = budget.admitted(plan, units.values())
        if len(admitted) < len(units):
            spent = f"{len(units) - len(admitted):,} of {len(units):,} {plan.privacy.unit}s"
            site.log.warning("%s have too little budget left for this run, and sit it out.", spent)
        roles = {
            unit: "held out" if position(unit) < plan.evaluation.holdout else "trained"
            for unit, tag in units.items()
            if tag in admitted
        }
        usable = [e for e in site.data.examples if e.label in plan.model.labels]
        if unused := len(site.data.examples) - len(usable):
            site.log.warning("%s rows have a label that the plan lacks, and are not used.", unused)
        self._cohorts = {
            role: ledger.cohort(plan.digest, [units[u] for u in roles if roles[u] == role], role)
            for role in ("trained", "held out")
        }
        trained, held = ([e for e in usable if roles.get(e.unit) == r] for r in self._cohorts)
        cache, adapters = FeatureCache(site.cache), plan.rounds("adapters") > 0
        with self._ensemble.lock:
            self.held_out = Shard(held, self._ensemble, cache, adapters)
            self._shard = Shard(trained, self._ensemble, cache, adapters, site.encoded)
            self._public = workshop.public_examples

    def label_counts(self) -> Values:
        """Guarantee: one Gaussian mechanism in a run. Asked again, the site repeats its answer."""
        shard, labels = self._shard, len(self._plan.model.labels)
        counts = self._noised("count", "count", lambda: shard.tally(shard.labels, labels))
        # Whether any unit has budget left is private too, so the noised count decides.
        if self._may_be_spent and counts.sum() < 2.5 * count_deviation(self._plan):
            raise Rejected(Reason.BUDGET_SPENT, "this site's privacy budget is spent.")
        return counts

    def update(self, vector: Vector, task: Task) -> Values:
        """Guarantee: a fresh look at the data is booked. A repeat of the last round is not fresh,
        except that shared noise enters one sum only, and so is never kept.
        """
        plan, ledger = self._plan, self._site.ledger
        request = f"{plan.digest} {task.model_dump_json(exclude={'attempt'})}"
        if kept := ledger.kept_update(request):
            return np.frombuffer(kept, "<f4").astype(np.float64)
        size = float(self.label_counts().sum())
        trainer = Trainer(plan, self._ensemble, self._shard, self._public, self._randomness, size)
        with self._ensemble.lock:
            self._book(task.phase)
            update = trainer.update(vector, task)
        if plan.privacy.mode == "distributed":
            return update
        rounded = update.astype("<f4")
        ledger.keep_update(request, rounded.tobytes())
        return rounded.astype(np.float64)

    def score(self, vector: Vector, task: Task) -> Values:
        """Guarantee: one Gaussian mechanism on the held-out units: how many are right and wrong."""

        def tally() -> Values:
            wrong = self.held_out_scores(vector).argmax(1) != self.held_out.labels
            return self.held_out.tally(wrong.astype(np.int64), 2)

        return self._noised("evaluation", f"score {task.round}", tally)

    def held_out_scores(self, vector: Vector) -> Values:
        """Exact, and so for this site's eyes only."""
        with self._ensemble.lock:
            self._ensemble.load(vector)
            return self.held_out.scores()

    def _noised(self, kind: Release, question: str, count: Callable[[], Values]) -> Values:
        ledger, run = self._site.ledger, self._plan.digest
        answer = ledger.answer(run, question)
        if answer is None:
            noised = self._randomness.add_noise(count(), getattr(self._plan.resolved.noise, kind))
            answer = noised.astype("<f4").tobytes()
            self._book(kind, question, answer)
        return np.frombuffer(answer, "<f4").astype(np.float64)

    def _book(self, kind: Release, question: str = "", answer: bytes = b"") -> None:
        cohort = self._cohorts["held out" if kind == "evaluation" else "trained"]
        self._site.ledger.book(self._plan, kind, cohort, self._randomness.secret, question, answer)
