"""A private site in one run. All that it computes from its data goes through the mechanism."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial

import numpy as np

from upstander_client.privacy.forecast import after_run
from upstander_client.privacy.mechanism import Mechanism, Released
from upstander_client.privacy.query import Contributions, Query, Values
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.timing import Timer
from upstander_client.protocol.deadlines import COUNTING_SECONDS, Deadlines, drowned, within_bounds
from upstander_client.protocol.probe import Probe
from upstander_client.recipes import Recipe, shared_recipe
from upstander_client.recipes.schedule import Schedule
from upstander_client.site.folder import Site
from upstander_client.training.shard import Shard
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import Release, ResolvedPlan
from upstander_common.plan.events import count_noise
from upstander_common.plan.layout import Vector
from upstander_common.wire.messages import Task
from upstander_detector.files.clean import Example
from upstander_detector.model.targets import Targets


class Participant:
    """`shards` gives the trained and the held-out examples. It is first called for a release that
    the mechanism has allowed, so a request that is refused does no work on any message.
    """

    def __init__(
        self,
        plan: ResolvedPlan,
        recipe: Recipe,
        mechanism: Mechanism,
        shards: Callable[[], tuple[Shard, Shard]],
    ) -> None:
        self.recipe, self._plan, self._mechanism = recipe, plan, mechanism
        self._shards, self._lock = cache(shards), recipe.ensemble.lock

    def label_counts(self) -> Released:
        counts = self._counts
        # Whether any unit has budget left is private too, so the noised count decides.
        size = counts.in_the_clear().sum()
        if self._mechanism.may_be_spent and size < 2.5 * count_noise(self._plan):
            if self._plan.resolved.min_new:
                raise Rejected(Reason.NOTHING_NEW, "too little is new here. It waits for more.")
            raise Rejected(Reason.BUDGET_SPENT, "this site's privacy budget is spent.")
        return counts

    def update(self, vector: Vector, task: Task) -> Released:
        schedule = Schedule(self._plan, self.recipe, task, self.label_counts().in_the_clear())
        with self._lock:
            return schedule.update(self._mechanism, self._trained, vector)

    def score(self, vector: Vector, task: Task) -> Released:
        """How many held-out units are right and wrong."""

        def query() -> Query:
            shard = self._shards()[1]
            self.recipe.ensemble.load(vector)
            return shard.right_and_wrong()

        with self._lock:
            return self._mechanism.count("evaluation", f"score {task.round}", query)

    def feature_scores(self, vector: Vector) -> Released:
        def exact() -> Values:
            return self.recipe.feature_scores(self._trained(), vector)

        with self._lock:
            return self._mechanism.exact_scores(exact)

    @cached_property
    def _counts(self) -> Released:
        with self._lock:
            return self._mechanism.count("count", "count", self._label_query)

    def _label_query(self) -> Query:
        return self._by_label(self._trained().examples, self._trained().targets)

    def _by_label(self, examples: Sequence[Example], targets: Targets) -> Query:
        """A unit's 1 is split among its messages, and a message's share among its labels."""
        truths = targets[:, : len(self._plan.model.labels)] == 1
        places: dict[str, int] = {}
        owners = np.array([places.setdefault(e.unit, len(places)) for e in examples], np.int64)
        rows = np.zeros((len(places), truths.shape[1]))
        np.add.at(rows, owners, truths / truths.sum(1, keepdims=True))
        rows /= np.bincount(owners, minlength=len(places))[:, None]
        return Query(
            list(places), rows.shape[1], lambda batch: [Contributions.of_rows(batch, rows[batch])]
        )

    def _trained(self) -> Shard:
        return self._shards()[0]


class SiteParticipant(Participant):
    """With a folder, a ledger and a server that may be timing it. It is its mechanism's `Guard`.

    Guarantee: the device has just worked whenever a release is booked. With a `timer`, all work on
    the messages is held to `Deadlines`.
    """

    def __init__(
        self, site: Site, plan: ResolvedPlan, randomness: Randomness, timer: Timer | None
    ) -> None:
        mechanism = Mechanism.at_site(
            plan, site.ledger, site.policy, self._units, randomness, guard=self
        )
        super().__init__(plan, shared_recipe(plan), mechanism, self._prepare)
        self._site, self._timer = site, None if plan.privacy.mode == "off" else timer
        self._targets = partial(self.recipe.targets, own_labels=site.settings.labels)
        self._resumed = site.ledger.answer(plan.digest, "count") is not None
        with self._lock:
            self._probe = Probe.of(self.recipe)

    def label_counts(self) -> Released:
        counts = super().label_counts()
        if not self._resumed:  # The server allows more time for joining than for a round.
            with self._lock:
                self._shards()
        return counts

    def update(self, vector: Vector, task: Task) -> Released:
        self.label_counts()
        booked = self._site.ledger.released(self._plan.digest, task.phase)
        with self._held(task.phase, lambda: self._deadlines.training(task, vector)):
            update = super().update(vector, task)
        if self._site.ledger.released(self._plan.digest, task.phase) > booked:
            self._deadlines.trained(task.phase, vector)
        return update

    def score(self, vector: Vector, task: Task) -> Released:
        with self._held("evaluation", lambda: self._deadlines.scoring(vector)):
            return super().score(vector, task)

    def before_booking(self, kind: Release) -> None:
        if kind != "count":
            self._shards()
        self._probe.check(kind)

    def private(self) -> AbstractContextManager[None]:
        return self._timer.private() if self._timer else nullcontext()

    def failed(self, kind: Release, error: Exception) -> None:
        self._probe.blame(kind, error)

    @cached_property
    def _counts(self) -> Released:
        with self._held("count", lambda: COUNTING_SECONDS), self._lock:
            return self._mechanism.count("count", "count", self._label_query)

    @cached_property
    def _deadlines(self) -> Deadlines:
        return Deadlines(self._plan, self._probe, self._counts.in_the_clear())

    def _held(self, kind: str, allowed: Callable[[], float]) -> AbstractContextManager[None]:
        if self._timer is None:
            return nullcontext()
        with self._lock:
            return self._timer.held(kind, allowed())

    def _units(self) -> set[str]:
        self._site.ledger.record_authors(self._site.rows.authors)
        if self._site.rows.verbatim:
            self._site.ledger.mark("verbatim")
        return self._site.units

    def _label_query(self) -> Query:
        trained = self._examples[0]
        return self._by_label(trained, self._targets(trained))

    @cached_property
    def _examples(self) -> tuple[list[Example], list[Example]]:
        site, plan, role = self._site, self._plan, self._mechanism.role
        site.log.info("%s", after_run(site.ledger, site.policy, plan).words(site.policy))
        if spent := sum(role(unit) is None for unit in site.units):
            share = f"{spent:,} of {len(site.units):,} {plan.privacy.unit}s"
            if plan.resolved.min_new:
                site.log.info("This run is for what is new, so %s sit it out.", share)
            else:
                site.log.warning("%s have too little budget left, and sit this run out.", share)
        admitted, known = (
            [e for e in site.data.examples if role(e.unit)],
            {*plan.model.known_labels},
        )
        # A private count reads no text, since its deadline comes before any count.
        exact = plan.privacy.mode == "off"
        usable = (
            self.recipe.usable(admitted) if exact else [e for e in admitted if e.labels <= known]
        )
        if unused := len(admitted) - len(usable):
            site.log.warning("%s rows have a label or language that the plan lacks.", unused)
        trained = [example for example in usable if role(example.unit) == "trained"]
        return trained, [example for example in usable if role(example.unit) == "held out"]

    def _prepare(self) -> tuple[Shard, Shard]:
        site, counts = self._site, self._counts.in_the_clear()
        with self._held("count", lambda: COUNTING_SECONDS), self._listing():
            trained, held = self._examples
        if drowned(self._plan, counts):
            site.log.warning("This plan's noise drowns this site, which sends the noise alone.")
            trained = held = []
        shard = partial(self.recipe.shard, cache=site.features, targeter=self._targets)
        with self._held("preparing", self._deadlines.preparing), self.private():
            try:
                if self._plan.privacy.mode != "off":
                    trained, held = (
                        within_bounds(self.recipe, trained),
                        within_bounds(self.recipe, held),
                    )
                held_out = shard(held)
                return shard(trained, progress=site.encoded), held_out
            except Exception as error:
                self.failed("count", error)
                raise

    def _listing(self) -> AbstractContextManager[None]:
        """Only a resumed run has yet to sort its messages, since its count is a stored one."""
        return self.private() if self._resumed else nullcontext()
