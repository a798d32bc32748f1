"""A site whose policy declares its data public: it reports exact figures, and never trains."""

from typing import Self

import numpy as np

from upstander_client.privacy.mechanism import Released, declared_public
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.query import Values
from upstander_client.recipes import Recipe, shared_recipe
from upstander_client.site.folder import Site
from upstander_client.training.shard import Shard
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation.calibration import harm_of, logarithms
from upstander_detector.evaluation.fit import best_temperature


class Validator:
    def __init__(self, recipe: Recipe, policy: Policy, shard: Shard) -> None:
        self.recipe, self._policy, self._shard = recipe, policy, shard
        self._ensemble = recipe.ensemble

    @classmethod
    def of(cls, site: Site, plan: ResolvedPlan) -> Self:
        recipe = shared_recipe(plan)
        with recipe.ensemble.lock:
            examples = Recipe.usable(recipe, site.data.examples)  # In any language.
            shard = recipe.shard(examples, site.features, site.encoded, private=False)
        return cls(recipe, site.policy, shard)

    def centres(self) -> Released:
        with self._ensemble.lock:
            return declared_public(self._policy, self.recipe.centres(self._shard))

    def score(self, vector: Vector) -> tuple[Released, Released]:
        """The confusion matrix, row after row, and then the sum of the cross-entropies. Also how
        many harmful messages are flagged and are not, and the same of the harmless.
        """
        labels, scores = len(self._ensemble.labels), self._scores(vector)
        truth = self._shard.nearest_truths(scores)
        confusion = np.bincount(truth * labels + scores.argmax(1), minlength=labels**2)
        loss = -logarithms((scores * self._shard.truths).sum(1)).sum()
        model = self.recipe.plan.model
        calm = np.isin(model.labels, model.harmless_labels)
        passed = harm_of(scores, calm) < model.threshold
        flags = np.bincount(2 * calm[truth] + passed, minlength=4)
        policy = self._policy
        return declared_public(policy, np.append(confusion, loss)), declared_public(policy, flags)

    def temperature(self, vector: Vector) -> Released:
        """What to divide the heads by, for the scores to be calibrated."""
        heads, scaled = slice(self._ensemble.layout.trained("heads")), vector.copy()

        def scores(temperature: float) -> Values:
            scaled[heads] = vector[heads] / temperature
            return self._scores(scaled)

        truth = self._shard.nearest_truths(scores(1))
        return declared_public(self._policy, [best_temperature(truth, scores)])

    def fusion_change(self, vector: Vector) -> Released:
        with self._ensemble.lock:
            change = self.recipe.fusion_change(self._shard, vector)
        return declared_public(self._policy, change.ravel())

    def feature_scores(self, vector: Vector) -> Released:
        with self._ensemble.lock:
            return declared_public(self._policy, self.recipe.feature_scores(self._shard, vector))

    def _scores(self, vector: Vector) -> Values:
        with self._ensemble.lock:
            self._ensemble.load(vector)
            return self._shard.scores()
