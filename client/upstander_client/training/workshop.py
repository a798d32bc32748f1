"""What the sites in one process share: the frozen weights and the bundled public sentences."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upstander_client.data.bundled import bundled_examples
from upstander_client.data.clean import Example
from upstander_client.data.frames import public_sentences
from upstander_client.data.table import Row
from upstander_client.model.ensemble import DEFER, Ensemble
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard
from upstander_common.errors import Reason, Rejected
from upstander_common.layout import Vector
from upstander_common.plan import ResolvedPlan

# Every site encodes these, whereas one site encodes all the sentences for the judge.
_DEFERRED_EVERY = 5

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
        """The sentences on which the heads learn to defer, if the model has a judge."""
        if not self.ensemble.judge:
            return None
        examples = _examples(list(public_sentences())[::_DEFERRED_EVERY], DEFER)
        return Shard(examples, self.ensemble, FeatureCache(None), self.plan.rounds("adapters") > 0)

    def untrained(self, public: Shard | None) -> Vector:
        """The end of the vector: the centres and the judge.

        Guarantee: it depends on `public`, which is a public site's data, and on bundled text alone.
        A site's cache is not used, since its rounding errors depend on the site's messages.
        """
        ensemble = self.ensemble
        if not public:
            examples = _examples((e.text for e in bundled_examples()), ensemble.labels[0])
            public = Shard(examples, ensemble, FeatureCache(None), False)
        tensors = public.centres()
        if ensemble.judge:
            sentences = public_sentences()
            shard = Shard(_examples(sentences, DEFER), ensemble, FeatureCache(None), False)
            hostile = shard.by_window(list(sentences.values()))
            tensors |= ensemble.judge.fitted(shard.frozen, hostile, self.plan.seed)
        names = [name for name in ensemble.layout.names() if name in tensors]
        return np.concatenate([tensors[name].numpy().ravel() for name in names])


def _examples(texts: Iterable[str], label: str) -> list[Example]:
    """Each is its own unit, so that a shard keeps them in this order."""
    return [Example(Row(n, text, label, str(n)), text) for n, text in enumerate(texts)]
