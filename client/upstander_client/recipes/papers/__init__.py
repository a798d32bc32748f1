"""The three papers' systems: other heads, fusions and preprocessing, and whole encoders trained."""

from collections.abc import Iterable, Sequence

import torch

from upstander_client.recipes.papers.first_token import ClsHead, FirstToken
from upstander_client.recipes.papers.full_tuning import TunedFeatures, TunedMember
from upstander_client.recipes.papers.fusion import FittedFusion, SeparateLoss
from upstander_client.recipes.papers.gbls import BroadLoss, GblsHead, NeckLoss
from upstander_client.recipes.plain import Recipe
from upstander_client.training.gradients import Gradients
from upstander_client.training.loss import Loss
from upstander_common.plan import PhaseName, Plan
from upstander_detector.files.clean import Example
from upstander_detector.text.language import in_language
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.ensemble import StarterPart
from upstander_detector.torch.fusion import Fusion
from upstander_detector.torch.heads import Head
from upstander_detector.torch.member import Member
from upstander_detector.torch.pooling import Pooling


class PaperRecipe(Recipe):
    def __init__(self, plan: Plan, device: torch.device | None, stock: bool) -> None:
        if plan.model.tuning == "full":
            self._features_type = TunedFeatures
        super().__init__(plan, device, stock)

    def usable(self, examples: Iterable[Example]) -> list[Example]:
        any_language = "language" not in self.plan.model.preprocess
        return [e for e in super().usable(examples) if any_language or in_language(e.text)]

    def _member_type(self, source: str) -> type[Member]:
        return TunedMember if self.plan.model.tuning == "full" else Member

    def _pooling(self, source: str, encoder: Encoder) -> Pooling:
        if (head := self.plan.model.head) == "linear":
            return super()._pooling(source, encoder)
        return (FirstToken if head == "cls" else Pooling)(encoder, (-1,))

    def _head(self, name: str, source: str, pooling: Pooling) -> Head:
        plan, shape = self.plan, (pooling.widths[-1], len(self.outputs))
        if plan.model.head == "gbls":
            return GblsHead(*shape, plan.model.gbls, plan.unclipped, plan.seed, name)
        return ClsHead(*shape) if plan.model.head == "cls" else super()._head(name, source, pooling)

    def _fusion(self, members: Sequence[Member], starter: StarterPart | None) -> Fusion:
        model = self.plan.model
        return FittedFusion(model, members[0].encoder.device) if model.fits_fusion else Fusion()

    def _loss(self, phase: PhaseName) -> Loss:
        if self.plan.model.head != "gbls":
            return (SeparateLoss if self.plan.separate_members else Loss)(self.ensemble)
        if phase == "heads":
            return BroadLoss(self.ensemble)
        return NeckLoss(self.ensemble, self.plan.model.gbls.contrastive)

    def _gradients(self, phase: PhaseName) -> Gradients:
        """A GBLS waits while all below it is trained. Only a linear head's inputs are bounded."""
        head = self.plan.model.head
        if phase == "adapters" and head == "gbls":
            tensors = self._tensors("adapter", "neck", "weights")
            return Gradients(tensors, self._loss(phase), below_heads=True)
        if phase == "heads" and head != "linear":
            return Gradients(self._tensors("head"), self._loss(phase), below_heads=False)
        return super()._gradients(phase)
