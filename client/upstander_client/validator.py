"""A site whose policy declares its data public: it reports exact figures, and never trains."""

import numpy as np
from numpy.typing import NDArray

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

    def score(self, vector: Vector) -> NDArray[np.float64]:
        """How many messages are right, and how many wrong."""
        with self._ensemble.lock:
            self._ensemble.load(vector)
            wrong = self.shard.scores().argmax(1) != self.shard.labels
        return np.bincount(wrong, minlength=2).astype(np.float64)
