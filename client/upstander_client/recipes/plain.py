"""Frozen encoders with adapters, a linear head on each, and the mean of their logits."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from upstander_client.training.cache import FeatureCache
from upstander_client.training.features import Features, Progress
from upstander_client.training.gradients import Gradients, LinearGradients
from upstander_client.training.loss import Loss
from upstander_client.training.shard import Shard, Targeter, Targets
from upstander_common.errors import UpstanderError
from upstander_common.plan import PHASES, PhaseName, Plan
from upstander_common.plan.layout import Vector
from upstander_detector.files.clean import Example
from upstander_detector.files.table import Row
from upstander_detector.model import starters
from upstander_detector.model.hub import locate
from upstander_detector.model.reader import Reader
from upstander_detector.sentences.bundled import bundled_examples
from upstander_detector.torch.adapter import Adapter, adapt
from upstander_detector.torch.device import best_device
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.ensemble import Ensemble, StarterPart
from upstander_detector.torch.fusion import Fusion
from upstander_detector.torch.heads import Head, LinearHead
from upstander_detector.torch.member import Member
from upstander_detector.torch.pooling import Pooling


class Recipe:
    """Other recipes replace some of its parts. None holds any site's data.

    Hold `ensemble.lock` to use one.
    """

    _features_type = Features

    def __init__(self, plan: Plan, device: torch.device | None, stock: bool) -> None:
        self.plan, model, device = plan, plan.model, device or best_device()
        sources = zip(model.short_names, model.members, strict=True)
        members = [self._member(name, source, device, stock) for name, source in sources]
        reader = Reader([m.encoder for m in members], model.preprocess, model.reads_tone)
        parts = self._fusion(members, starter := self._starter(device)), starter
        self.ensemble = Ensemble(model.labels, model.harmless_labels, reader, members, *parts)
        self.gradients = {phase: self._gradients(phase) for phase in PHASES}

    @property
    def outputs(self) -> tuple[str, ...]:
        """What each head has a row for."""
        return self.plan.model.labels

    def usable(self, examples: Iterable[Example]) -> list[Example]:
        """Guarantee: whether an example is kept depends on that example alone."""
        known = set(self.plan.model.known_labels)
        return [example for example in examples if example.labels <= known]

    def targets(self, examples: Sequence[Example], own_labels: Sequence[str] = ()) -> Targets:
        """`own_labels` are those that the site says it uses. It was not asked about the others."""
        model, targets = self.plan.model, np.zeros((len(examples), len(self.outputs)), np.int8)
        asked, meaning = model.looked_for(own_labels), cache(model.meaning)
        for column, label in enumerate(model.labels):
            true = [label in meaning(example.labels).labels for example in examples]
            targets[:, column] = np.where(true, 1, 0 if label in asked else -1)
        return targets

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
            self._features_type,
            ensemble=self.ensemble,
            cache=cache or FeatureCache(None),
            adapts=adapts and self.plan.adapts,
            prefixes=adapts and self.caches_prefixes,
            alone=private and self.plan.privacy.mode != "off",
            progress=progress,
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

    def untrained(self, public: Shard | None) -> Vector:
        """The end of the vector, which is fitted once before round 1.

        Guarantee: it depends on `public`, which is a public site's data, and on bundled text alone.
        """
        layout = self.ensemble.layout
        vector = np.zeros(layout.size, np.float32)
        places = layout.split(vector)
        fitted = self._bundled
        if any(f"{member.name}.centre" not in fitted for member in self.ensemble.members):
            fitted = (public.centres() if public else self._centres) | fitted
        for name, tensor in fitted.items():
            places[name][:] = tensor.numpy()
        return vector[layout.centres].copy()

    @cached_property
    def _bundled(self) -> dict[str, Tensor]:
        return self._fitted_to_bundled_text()

    def _fitted_to_bundled_text(self) -> dict[str, Tensor]:
        return {}

    @cached_property
    def _centres(self) -> dict[str, Tensor]:
        examples = sentences((e.text for e in bundled_examples()), self.outputs[0])
        return self.shard(examples, adapts=False, private=False).centres()

    def _member(self, name: str, source: str, device: torch.device, stock: bool) -> Member:
        model = self.plan.model
        pinned, options = model.revisions.get(source), (model.max_tokens, model.tuning != "full")
        if starters.is_starter(source):
            starter = starters.find(source, pinned)
            encoder, revision = starter.encoder(device, *options), starter.revision
        else:
            folder, revision = locate(source, pinned)
            encoder = Encoder(folder, device, *options)
        first = max(0, len(encoder.layers) - model.adapted_layers)
        # ALBERT runs one layer many times, so an adapter leaves nothing frozen below it.
        cut = first if encoder.depth == len(encoder.layers) else 0
        adapters: dict[str, Adapter] = {}
        try:
            if model.tuning == "adapters":
                shape = model.rank, model.adapter_scale
                adapters = adapt(encoder.layers, first, *shape, self.plan.seed, name)
            pooling = self._pooling(source, encoder)
        except ValueError as problem:
            raise UpstanderError(f"{source} {problem}") from None
        head = self._head(name, source, pooling)
        return self._member_type(source)(
            name, revision, encoder, adapters, cut, pooling, head, stock
        )

    def _member_type(self, source: str) -> type[Member]:
        return Member

    def _pooling(self, source: str, encoder: Encoder) -> Pooling:
        return Pooling(encoder, self.plan.model.layers)

    def _head(self, name: str, source: str, pooling: Pooling) -> Head:
        # At this length the number of members does not change the length of a gradient.
        return self._head_type(source)(
            pooling.blocks, len(self.outputs), len(self.plan.model.members) ** 0.5
        )

    def _head_type(self, source: str) -> type[LinearHead]:
        return LinearHead

    def _starter(self, device: torch.device) -> StarterPart | None:
        return None

    def _fusion(self, members: Sequence[Member], starter: StarterPart | None) -> Fusion:
        return Fusion()

    def _loss(self, phase: PhaseName) -> Loss:
        return Loss(self.ensemble)

    def _gradients(self, phase: PhaseName) -> Gradients:
        if phase == "heads":
            heads, names = self._tensors("head"), self.plan.model.short_names
            readers = [names.index(name.partition(".")[0]) for name in heads]
            return LinearGradients(heads, self._loss(phase), False, readers)
        tensors = self._tensors("head", "adapter", "weights")
        return Gradients(tensors, self._loss(phase), below_heads=True)

    def _tensors(self, *parts: str) -> dict[str, Tensor]:
        return {n: t for n, t in self.ensemble.tensors.items() if n.split(".")[1] in parts}


def sentences(texts: Iterable[str], label: str) -> list[Example]:
    """Each is its own unit, so that a shard keeps them in this order."""
    return [Example(Row(n, text, label, str(n)), text) for n, text in enumerate(texts)]
