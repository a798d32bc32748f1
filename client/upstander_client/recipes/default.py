"""Training a correction to the starters' verdict."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from upstander_client.recipes.plain import Recipe, bundled_statements
from upstander_client.training.gradients import Gradients
from upstander_client.training.loss import Loss, cross_entropy
from upstander_client.training.shard import Shard
from upstander_common.plan import PhaseName
from upstander_detector.files.clean import Example
from upstander_detector.model.ops import log_odds
from upstander_detector.model.targets import Targets


class AnswersLoss(Loss):
    """The labels' loss, and one for each attribute that the example answers."""

    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        outputs, labels = self.head.outputs(opinions, evidence), len(self.head.labels)
        (logits, attributes), (truths, answers) = (
            values.tensor_split([labels], 1) for values in (outputs, targets)
        )
        wrong = nn.functional.softplus(torch.where(answers == 1, -attributes, attributes))
        return cross_entropy(logits, truths) + (wrong * (answers >= 0)).sum(1)


class AnchorLoss(Loss):
    """Least where the harm is the starters'. It keeps what no site's messages speak to."""

    def of_opinions(self, opinions: Sequence[Tensor], evidence: Tensor, targets: Tensor) -> Tensor:
        odds = log_odds(self.head.ops, self.head.outputs(opinions, evidence), self.head.harmless)
        target = evidence[:, 0].sigmoid()
        return nn.functional.binary_cross_entropy_with_logits(odds[:, 0], target, reduction="none")


class DefaultRecipe(Recipe):
    def targets(self, examples: Sequence[Example], own_labels: Sequence[str] = ()) -> Targets:
        model = self.plan.model
        said = [model.meaning(e.labels).answers for e in examples] if model.taught else []
        answers = [
            np.array([each.get(name, -1) for each in said], np.int8) for name in model.taught
        ]
        return np.column_stack([super().targets(examples, own_labels), *answers])

    @cached_property
    def public_examples(self) -> Shard | None:
        if not (self.plan.training.public_examples and self.ensemble.harmless):
            return None
        return self.shard(bundled_statements(self.plan.model.labels[0]), private=False)

    def public_gradients(self, phase: PhaseName) -> Gradients:
        return self.gradients[phase].with_loss(AnchorLoss(self.ensemble.head))

    def _loss(self, phase: PhaseName) -> Loss:
        return AnswersLoss(self.ensemble.head)
