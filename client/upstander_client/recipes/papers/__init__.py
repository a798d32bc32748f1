"""Training the three papers' systems."""

from collections.abc import Iterable

import torch

from upstander_client.privacy.query import Values
from upstander_client.recipes.papers.full_tuning import TunedFeatures
from upstander_client.recipes.papers.losses import BroadLoss, NeckLoss, SeparateLoss
from upstander_client.recipes.plain import Recipe
from upstander_client.training.features import Features
from upstander_client.training.gradients import Gradients
from upstander_client.training.loss import Loss
from upstander_client.training.shard import Shard
from upstander_common.plan import PhaseName
from upstander_common.plan.layout import Vector
from upstander_detector.files.clean import Example
from upstander_detector.text.language import in_language
from upstander_detector.torch.papers.heads import BroadHead


class PaperRecipe(Recipe):
    def usable(self, examples: Iterable[Example]) -> list[Example]:
        any_language = "language" not in self.plan.model.preprocess
        return [e for e in super().usable(examples) if any_language or in_language(e.text)]

    def feature_scores(self, shard: Shard, vector: Vector) -> Values:
        from upstander_client.recipes.papers.fitting import feature_scores

        return feature_scores(self.ensemble, shard, vector)

    def fusion_change(self, shard: Shard, vector: Vector) -> Values:
        from upstander_client.recipes.papers.fitting import fusion_change

        return fusion_change(self.ensemble, shard, vector)

    def modules(self, phase: PhaseName) -> list[torch.nn.Module]:
        head, whole = self.ensemble.head, self.tunes_whole(phase)
        encoders = [member.encoder.network for member in self.ensemble.members if whole]
        return [*encoders, *(head.members if isinstance(head, BroadHead) else [])]

    def tunes_whole(self, phase: PhaseName) -> bool:
        return phase == "adapters" and self.plan.model.tuning == "full"

    def _features_type(self) -> type[Features]:
        return TunedFeatures if self.plan.model.tuning == "full" else Features

    def _loss(self, phase: PhaseName) -> Loss:
        if self.plan.model.head == "gbls":
            return (BroadLoss if phase == "heads" else NeckLoss)(self.ensemble.head)
        return (SeparateLoss if self.plan.separate_members else Loss)(self.ensemble.head)

    def _gradients(self, phase: PhaseName) -> Gradients:
        """A GBLS waits while all below it is trained. Only a linear head's inputs are bounded."""
        head = self.plan.model.head
        if phase == "adapters" and head == "gbls":
            tensors = self._tensors("adapter", "neck", "weights")
            return Gradients(tensors, self._loss(phase), below_heads=True)
        if phase == "heads" and head != "linear":
            return Gradients(self._tensors("head"), self._loss(phase), below_heads=False)
        return super()._gradients(phase)
