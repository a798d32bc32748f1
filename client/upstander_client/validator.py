"""A site whose policy declares its data public: it reports exact figures, and never trains."""

import numpy as np
from numpy.typing import NDArray

from upstander_client.confidence.fit import best_temperature
from upstander_client.site import Site
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard
from upstander_client.training.workshop import Workshop
from upstander_common.layout import Vector
from upstander_common.plan import ResolvedPlan


class Validator:
    def __init__(self, site: Site, plan: ResolvedPlan) -> None:
        self._ensemble = Workshop.of(plan).ensemble
        examples = [e for e in site.data.examples if e.label in plan.model.labels]
        adapters = plan.rounds("adapters") > 0
        with self._ensemble.lock:
            self.shard = Shard(
                examples, self._ensemble, FeatureCache(site.cache), adapters, site.encoded
            )

    def score(self, vector: Vector) -> NDArray[np.int64]:
        """The confusion matrix, row after row."""
        labels, verdicts = len(self._ensemble.labels), self._scores(vector).argmax(1)
        return np.bincount(self.shard.labels * labels + verdicts, minlength=labels**2)

    def temperature(self, vector: Vector) -> float:
        """What to divide the heads by, for the scores to be calibrated."""
        heads = np.arange(len(vector)) < self._ensemble.layout.trained("heads")
        return best_temperature(
            self.shard.labels, lambda t: self._scores(np.where(heads, vector / t, vector))
        )

    def _scores(self, vector: Vector) -> NDArray[np.float64]:
        with self._ensemble.lock:
            self._ensemble.load(vector)
            return self.shard.scores()
