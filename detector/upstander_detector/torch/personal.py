"""A site's own model: another model's verdict in the site's labels, plus a linear correction."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from upstander_detector.model.constants import LOGIT_SCALE as LOGIT_SCALE
from upstander_detector.model.constants import PERSONAL_CONSTANT
from upstander_detector.torch.ensemble import Ensemble


class Relabelling:
    """Harm stays what it is. Within each side, labels keep their odds if the base has them all,
    and otherwise start level.
    """

    def __init__(self, base: Ensemble, labels: Sequence[str], harmless: Sequence[str]) -> None:
        self._calm = base.harmless
        self._harsh = [i for i in range(len(base.labels)) if i not in base.harmless]
        self._sides = [
            [label for label in labels if (label in harmless) == calm] for calm in (True, False)
        ]
        self._order = np.argsort([labels.index(label) for side in self._sides for label in side])
        self._known = {label: i for i, label in enumerate(base.labels)}

    def __call__(self, logits: Tensor) -> Tensor:
        odds = logits[:, :1] * 0
        if self._calm and self._sides[0]:
            odds = logits[:, self._harsh].logsumexp(1, True) - logits[:, self._calm].logsumexp(
                1, True
            )
        sides = []
        for side, share in zip(self._sides, (0, 1), strict=True):
            if side and self._known.keys() >= set(side):
                within = logits[:, [self._known[label] for label in side]]
            else:
                within = (odds * 0).expand(-1, len(side))
            sides += [within.log_softmax(1) + share * odds] if side else []
        return torch.cat(sides, 1)[:, self._order.tolist()]


def personal_inputs(inputs: Sequence[Tensor], prior: Tensor) -> Tensor:
    """The members' features, a constant, and last the start's own logits."""
    centred = prior - prior.mean(1, True)
    constant = centred[:, :1] * 0 + PERSONAL_CONSTANT
    return torch.cat([*inputs[:-1], constant, centred * LOGIT_SCALE], 1)


class PersonalEnsemble(Ensemble):
    """It takes over the parts of `base`, in which no weights may have been loaded yet."""

    def __init__(
        self, base: Ensemble, labels: tuple[str, ...], harmless: Sequence[str], correction: Tensor
    ) -> None:
        super().__init__(labels, harmless, base.reader, base.members, base.fusion, base.starter)
        self._relabelled = Relabelling(base, labels, harmless)
        self._correction = correction.to(self.device)

    def decide(self, inputs: Sequence[Tensor]) -> Tensor:
        prior = self._relabelled(super().decide(inputs))
        return prior + personal_inputs(inputs, prior) @ self._correction
