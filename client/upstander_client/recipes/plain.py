"""Training a linear head on each frozen member, and then its adapters."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from upstander_client.privacy.query import Values
from upstander_client.training.batched import BatchedGradients
from upstander_client.training.cache import FeatureCache
from upstander_client.training.features import Encoders, Features, Progress
from upstander_client.training.gradients import Gradients, LinearGradients
from upstander_client.training.loss import Loss
from upstander_client.training.shard import Shard, Targeter
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import PHASES, PhaseName, Plan
from upstander_common.plan.layout import Vector
from upstander_detector.files.clean import Example
from upstander_detector.files.table import Row
from upstander_detector.model.targets import Targets, label_targets
from upstander_detector.sentences.bundled import bundled_examples
from upstander_detector.sentences.frames import public_sentences
from upstander_detector.torch.ensemble import Ensemble

# Every site encodes the statements that are mixed into its steps, so it takes only some of them.
_EVERY = 5


class Recipe:
    """Other recipes replace some of its parts. None holds any site's data.

    Hold `ensemble.lock` to use one.
    """

    def __init__(self, plan: Plan, ensemble: Ensemble) -> None:
        self.plan, self.ensemble = plan, ensemble
        self.gradients = {phase: self._gradients(phase) for phase in PHASES}

    def usable(self, examples: Iterable[Example]) -> list[Example]:
        """As the model reads them.

        Guarantee: whether an example is kept, and how it reads, depends on that example alone.
        """
        known, reading = set(self.plan.model.known_labels), self.ensemble.reader.rules.reading
        return [example.under(reading) for example in examples if example.labels <= known]

    def targets(self, examples: Sequence[Example], own_labels: Sequence[str] = ()) -> Targets:
        return label_targets(self.plan.model, [e.labels for e in examples], own_labels)

    def shard(
        self,
        examples: Sequence[Example],
        cache: FeatureCache | None = None,
        progress: Progress = lambda share: None,
        adapts: bool = True,
        private: bool = True,
        targeter: Targeter | None = None,
    ) -> Shard:
        """Examples that are not `private` may share batches, which is faster."""
        features = partial(
            self._features_type(),
            ensemble=self.ensemble,
            cache=cache or FeatureCache(None),
            adapts=adapts and self.plan.adapts,
            prefixes=adapts and self.caches_prefixes,
            alone=private and self.plan.privacy.mode != "off",
            progress=progress,
            encoders=self._encoders,
        )
        return Shard(examples, self.ensemble, features, targeter or self.targets)

    @property
    def caches_prefixes(self) -> bool:
        """That pays if the adapters see a message more than once, and have layers below them."""
        plan, phase = self.plan, self.plan.phase("adapters")
        in_round = phase.epochs if plan.unclipped else plan.steps("adapters") * phase.sample_rate
        revisits = plan.adapts and plan.turns("adapters") * in_round > 1
        return revisits and any(member.cut for member in self.ensemble.members)

    @cached_property
    def public_examples(self) -> Shard | None:
        """Bundled sentences that are mixed into each site's steps."""
        return None

    def public_gradients(self, phase: PhaseName) -> Gradients:
        return self.gradients[phase]

    def centres(self, public: Shard | None) -> Vector:
        """The members' mean pooled states, in the vector's order. They are found before round 1.

        Guarantee: it depends on `public`, which is a public site's data, and on bundled text alone.
        """
        head, wanted = self.ensemble.head, self.ensemble.layout.centre_names
        found = {name: np.zeros(head.shapes[name], np.float32) for name in wanted}
        if unknown := [name for name in wanted if name not in head.geometry]:
            means = public.centres() if public else self._bundled_centres
            found |= {name: means[name].numpy() for name in unknown}
        return np.concatenate([np.zeros(0, np.float32), *found.values()])

    def feature_scores(self, shard: Shard, vector: Vector) -> Values:
        raise Rejected(Reason.REFUSED, "this plan selects no features.")

    def fusion_change(self, shard: Shard, vector: Vector) -> Values:
        raise Rejected(Reason.REFUSED, "this plan fits no fusion.")

    def modules(self, phase: PhaseName) -> list[torch.nn.Module]:
        """Those whose dropout and batch norm are on while minibatches train."""
        return []

    def tunes_whole(self, phase: PhaseName) -> bool:
        """Whether every weight of the encoders is trained."""
        return False

    @cached_property
    def _bundled_centres(self) -> dict[str, Tensor]:
        examples = sentences((e.text for e in bundled_examples()), self.plan.model.labels[0])
        return self.shard(examples, adapts=False, private=False).centres()

    @cached_property
    def _encoders(self) -> Encoders:
        return {}

    def _features_type(self) -> type[Features]:
        return Features

    def _loss(self, phase: PhaseName) -> Loss:
        return Loss(self.ensemble.head)

    def _gradients(self, phase: PhaseName) -> Gradients:
        if phase == "heads":
            heads, names = self._tensors("head"), self.plan.model.short_names
            readers = [names.index(name.partition(".")[0]) for name in heads]
            return LinearGradients(heads, self._loss(phase), False, members=readers)
        tensors = self._tensors("head", "adapter", "weights")
        members, model = self.ensemble.members, self.plan.model
        if members[0].encoder.fixed and model.tuning == "adapters" and model.head != "gbls":
            return BatchedGradients(tensors, self._loss(phase), True, members=members)
        return Gradients(tensors, self._loss(phase), below_heads=True)

    def _tensors(self, *parts: str) -> dict[str, Tensor]:
        return {n: t for n, t in self.ensemble.tensors.items() if n.split(".")[1] in parts}


def sentences(texts: Iterable[str], label: str) -> list[Example]:
    """Each is its own unit, so that a shard keeps them in this order."""
    return [Example(Row(n, text, label, str(n)), text) for n, text in enumerate(texts)]


def bundled_statements(label: str) -> list[Example]:
    return sentences(list(public_sentences())[::_EVERY], label)
