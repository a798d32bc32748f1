"""The default: the starter's verdict, plus a correction that the sites learn together.

With every trained weight at zero it is the starter. The starter's own logits come from its state
without adapters, so no amount of training or noise can change them.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from upstander_client.recipes.plain import Recipe, sentences
from upstander_client.training.gradients import Gradients
from upstander_client.training.loss import Loss, cross_entropy
from upstander_client.training.shard import Shard, Targets
from upstander_common.plan import PhaseName
from upstander_common.plan.learning import Model
from upstander_common.task import ATTRIBUTES
from upstander_detector.files.clean import Example
from upstander_detector.model import starters
from upstander_detector.sentences.frames import public_sentences
from upstander_detector.torch.adapter import switched_off
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.ensemble import StarterPart
from upstander_detector.torch.fusion import Fusion
from upstander_detector.torch.heads import LinearHead
from upstander_detector.torch.member import Member, Tokens
from upstander_detector.torch.pooling import Pooling
from upstander_detector.torch.whitening import GEOMETRY, WhitenedHead

# Every site encodes the anchors, so they are a part of the bundled sentences.
_ANCHOR_EVERY = 5


class StarterMember(Member):
    """Its pooled states end with one more block: the mean last state without the adapters."""

    @property
    def width(self) -> int:
        return super().width + self.pooling.widths[-1]

    def encode(self, tokens: Tokens) -> tuple[Tensor, list[Tensor]]:
        with switched_off(self.adapters.values()):
            pooled, prefixes = super().encode(tokens)
        frozen = self._with_own(pooled, pooled) if self.packed else pooled
        adapted = any(adapter.b.any() for adapter in self.adapters.values())
        return self.resume(prefixes, frozen) if adapted else frozen, prefixes

    def encode_padded(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        pooled, prefix = super().encode_padded(tokens)
        if not any(adapter.on for adapter in self.adapters.values()):
            return self._with_own(pooled, pooled), prefix
        with switched_off(self.adapters.values()):
            states, ids, mask = self.encoder.states(tokens, (self.cut, prefix))
        return self._with_own(
            pooled, self.pooling(self.encoder.depth, states[-1], ids, mask)
        ), prefix

    def resume(self, prefixes: Sequence[Tensor], frozen: Tensor) -> Tensor:
        return self._with_own(super().resume(prefixes, frozen[:, : super().width]), frozen)

    def _with_own(self, pooled: Tensor, frozen: Tensor) -> Tensor:
        return torch.cat([pooled, frozen[:, -self.pooling.widths[-1] :]], 1)


class Correction(Fusion):
    """The heads have a row for each label, and one for each attribute that some site answers."""

    evidence_width = len(starters.OUTPUTS)

    def __init__(
        self, starter: StarterPart, harmless: Tensor, taught: Sequence[str], weight: float
    ) -> None:
        self._weight = weight
        self._starter, self.harmless, labels = starter, harmless, len(harmless)
        # From the starter's logits to the heads' rows. Each side's labels share its probability.
        self._spread = torch.zeros(
            self.evidence_width, labels + len(taught), device=harmless.device
        )
        self._shares = torch.zeros_like(self._spread[0])
        self._has_sides = bool(harmless.any())
        if self._has_sides:
            self._spread[0, :labels] = ~harmless
            self._shares[:labels] = -torch.where(harmless, harmless.sum(), (~harmless).sum()).log()
        for row, name in enumerate(taught, labels):
            self._spread[1 + ATTRIBUTES.index(name), row] = 1

    def evidence(self, pooled: Sequence[Tensor]) -> Tensor:
        return self._starter.logits(pooled)

    def outputs(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor:
        prior = evidence @ self._spread.to(evidence) + self._shares.to(evidence)
        return prior + super().outputs(opinions, evidence)

    def logits(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor:
        """Only `weight` of the change in the odds of harm is kept. The rest would be the sites'
        own topics, which say little of other text.
        """
        logits = self.outputs(opinions, evidence)[:, : len(self.harmless)]
        if self._weight == 1 or not self._has_sides:
            return logits
        change = self.odds(logits) - evidence[:, 0]
        return logits + (1 - self._weight) * change[:, None] * self.harmless

    def odds(self, outputs: Tensor) -> Tensor:
        logits, calm = outputs[:, : len(self.harmless)], self.harmless.to(outputs.device)
        harmful, harmless = (logits.masked_fill(side, -torch.inf) for side in (calm, ~calm))
        return harmful.logsumexp(1) - harmless.logsumexp(1)

    def attributes(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor | float:
        return super().outputs(opinions, evidence) @ self._spread[1:].T


class AnswersLoss(Loss):
    """The labels' loss, and one for each attribute that the example answers."""

    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        outputs, labels = self._ensemble.fusion.outputs(opinions, evidence), self._ensemble.labels
        (logits, attributes), (truths, answers) = (
            values.tensor_split([len(labels)], 1) for values in (outputs, targets)
        )
        wrong = nn.functional.softplus(torch.where(answers == 1, -attributes, attributes))
        return cross_entropy(logits, truths) + (wrong * (answers >= 0)).sum(1)


class AnchorLoss(Loss):
    """Least where the harm is the starter's. It keeps what no site's messages speak to."""

    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        fusion = self._ensemble.fusion
        assert isinstance(fusion, Correction)
        odds = fusion.odds(fusion.outputs(opinions, evidence))
        target = evidence[:, 0].sigmoid()
        return nn.functional.binary_cross_entropy_with_logits(odds, target, reduction="none")


class DefaultRecipe(Recipe):
    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.plan.model.labels, *self.plan.model.taught)

    def targets(self, examples: Sequence[Example], own_labels: Sequence[str] = ()) -> Targets:
        model, targets = self.plan.model, super().targets(examples, own_labels)
        for column, name in enumerate(model.taught, len(model.labels)):
            answers = (model.meaning(example.labels).answers for example in examples)
            targets[:, column] = [said.get(name, -1) for said in answers]
        return targets

    @cached_property
    def public_examples(self) -> Shard | None:
        if not (self.plan.training.public_examples and self.ensemble.harmless):
            return None
        texts = list(public_sentences())[::_ANCHOR_EVERY]
        return self.shard(sentences(texts, self.outputs[0]), private=False)

    def public_gradients(self, phase: PhaseName) -> Gradients:
        return self.gradients[phase].with_loss(AnchorLoss(self.ensemble))

    @cached_property
    def _source(self) -> str:
        return starters.among(self.plan.model.members) or starters.DEFAULT

    def _member_type(self, source: str) -> type[Member]:
        return StarterMember if source == self._source else Member

    def _pooling(self, source: str, encoder: Encoder) -> Pooling:
        return Pooling(encoder, (*self.plan.model.layers, *[-1] * (source == self._source)))

    def _head_type(self, source: str) -> type[LinearHead]:
        return WhitenedHead if source == self._source else LinearHead

    def _fitted_to_bundled_text(self) -> dict[str, Tensor]:
        """The starter's geometry, if it has one, which is of the usual layers."""
        model, usual = self.plan.model, Model.model_fields["layers"].default
        path = starters.find(self._source, model.revisions.get(self._source)).folder / GEOMETRY
        name = model.short_names[model.members.index(self._source)]
        found = load_file(path) if path.is_file() and model.layers == usual else {}
        return {f"{name}.{key}": tensor.float() for key, tensor in found.items()}

    def _starter(self, device: torch.device) -> StarterPart:
        model = self.plan.model
        starter = starters.find(self._source, model.revisions.get(self._source))
        head, languages = starter.head(device).requires_grad_(False), starter.manifest.languages
        return StarterPart(head, languages, model.members.index(self._source))

    def _fusion(self, members: Sequence[Member], starter: StarterPart | None) -> Fusion:
        assert starter is not None
        model = self.plan.model
        harmless = torch.from_numpy(np.isin(model.labels, model.harmless_labels))
        return Correction(
            starter, harmless.to(members[0].encoder.device), model.taught, model.harm_weight
        )

    def _loss(self, phase: PhaseName) -> Loss:
        return AnswersLoss(self.ensemble)
