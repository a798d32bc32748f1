"""What the sites in one process share: the frozen weights and the bundled public sentences."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property

from upstander_client.data.bundled import bundled_examples
from upstander_client.data.clean import Example
from upstander_client.model.ensemble import Ensemble
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard
from upstander_common.errors import Reason, Rejected
from upstander_common.labels import SOSNET
from upstander_common.plan import ResolvedPlan

_lock = threading.Lock()
_current: dict[str, "Workshop"] = {}


@dataclass
class Workshop:
    """Nothing here depends on a site's data. Hold `ensemble.lock` to use any of it."""

    plan: ResolvedPlan
    ensemble: Ensemble

    @classmethod
    def of(cls, plan: ResolvedPlan) -> "Workshop":
        with _lock:
            if plan.digest not in _current:
                ensemble = Ensemble(plan)
                if ensemble.shapes != plan.resolved.tensors:
                    raise Rejected(Reason.REFUSED, "the plan's tensors do not fit its members.")
                _current.clear()
                _current[plan.digest] = cls(plan, ensemble)
            return _current[plan.digest]

    @cached_property
    def public_examples(self) -> Shard | None:
        """The bundled sentences have SOSNet's labels, so only such a model can train on them."""
        if not self.plan.training.public_examples or set(self.plan.model.labels) != set(SOSNET):
            return None
        adapters = self.plan.rounds("adapters") > 0
        return Shard(bundled_examples(), self.ensemble, FeatureCache(None), adapters)

    @cached_property
    def reference(self) -> Shard:
        """Text to centre the features on when no site has public data. Its labels are not used."""
        label = self.plan.model.labels[0]
        examples = [Example(replace(e.row, label=label), e.text) for e in bundled_examples()]
        return self.public_examples or Shard(examples, self.ensemble, FeatureCache(None), False)
