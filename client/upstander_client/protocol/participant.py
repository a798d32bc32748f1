"""A private site in one run. All that it computes from its data goes through the mechanism."""

from collections.abc import Callable
from functools import cache, partial
from typing import Self

from upstander_client.privacy.forecast import after_run
from upstander_client.privacy.mechanism import Mechanism, Released
from upstander_client.privacy.query import Query, Values
from upstander_client.privacy.randomness import Randomness
from upstander_client.recipes import Recipe, shared_recipe
from upstander_client.recipes.schedule import Schedule, count_deviation
from upstander_client.site.folder import Site
from upstander_client.training.shard import Shard
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.wire.messages import Task


class Participant:
    """`shards` gives the trained and the held-out examples. It is first called inside a release
    that the mechanism has allowed, so a request that is refused does no work on any message.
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

    @classmethod
    def of(cls, site: Site, plan: ResolvedPlan, randomness: Randomness) -> Self:
        recipe, data = shared_recipe(plan), site.data
        mechanism = Mechanism.at_site(
            plan, site.ledger, site.policy, lambda: site.units, randomness
        )

        def shards() -> tuple[Shard, Shard]:
            site.log.info("%s", after_run(site.ledger, site.policy, plan).words(site.policy))
            if spent := sum(mechanism.role(unit) is None for unit in site.units):
                share = f"{spent:,} of {len(site.units):,} {plan.privacy.unit}s"
                if plan.resolved.min_new:
                    site.log.info("This run is for what is new, so %s sit it out.", share)
                else:
                    site.log.warning("%s have too little budget left, and sit this run out.", share)
            usable = recipe.usable(data.examples)
            if unused := len(data.examples) - len(usable):
                site.log.warning("%s rows have a label or language that the plan lacks.", unused)
            trained = [e for e in usable if mechanism.role(e.unit) == "trained"]
            held = [e for e in usable if mechanism.role(e.unit) == "held out"]
            targeter = partial(recipe.targets, own_labels=site.settings.labels)
            held_out = recipe.shard(held, site.features, targeter=targeter)
            return recipe.shard(trained, site.features, site.encoded, targeter=targeter), held_out

        return cls(plan, recipe, mechanism, shards)

    def label_counts(self) -> Released:
        with self._lock:
            counts = self._mechanism.count("count", "count", lambda: self._trained().label_counts())
        # Whether any unit has budget left is private too, so the noised count decides.
        size = counts.in_the_clear().sum()
        if self._mechanism.may_be_spent and size < 2.5 * count_deviation(self._plan):
            if self._plan.resolved.min_new:
                raise Rejected(Reason.BUDGET_SPENT, "too little is new here. It waits for more.")
            raise Rejected(Reason.BUDGET_SPENT, "this site's privacy budget is spent.")
        return counts

    def update(self, vector: Vector, task: Task) -> Released:
        schedule = Schedule(self._plan, self.recipe, task, self.label_counts().in_the_clear())
        with self._lock:
            return schedule.update(self._mechanism, self._trained, vector)

    def score(self, vector: Vector, task: Task) -> Released:
        """How many held-out units are right and wrong."""

        def query() -> Query:
            return self.held_out(vector).right_and_wrong()

        with self._lock:
            return self._mechanism.count("evaluation", f"score {task.round}", query)

    def feature_scores(self, vector: Vector) -> Released:
        from upstander_client.recipes.papers.fitting import feature_scores

        def exact() -> Values:
            return feature_scores(self.recipe, self._trained(), vector)

        with self._lock:
            return self._mechanism.exact_scores(exact)

    def held_out(self, vector: Vector) -> Shard:
        """Under these weights, for as long as the ensemble's lock is held."""
        shard = self._shards()[1]
        self.recipe.ensemble.load(vector)
        return shard

    def _trained(self) -> Shard:
        return self._shards()[0]
