"""Whether a plain statement is hostile, learned from the public sentences alone.

SOSNet's labels reward the topic, so a head trained on them takes a group's name for abuse. Heads
therefore get one more output, with which they defer to the judge.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from upstander_client.recipes.plain import Recipe, sentences
from upstander_client.training.shard import Shard
from upstander_common.task import usually_harmless
from upstander_detector.model.constants import JUDGE_GAIN, JUDGE_UNITS
from upstander_detector.sentences.frames import public_sentences
from upstander_detector.torch.ensemble import StarterPart
from upstander_detector.torch.fusion import Fusion
from upstander_detector.torch.member import Member
from upstander_detector.torch.pooling import unit_blocks

_STEPS = 800
_BATCH = 256
_STEP_SIZE = 5e-3
_WEIGHT_DECAY = 0.05
_DROPOUT = 0.6
# Nearly half of the public sentences are hostile, and far fewer of a site's messages are.
_LENIENCY = 1.5
# Added to the log-odds of deferring. The heads have seen few public sentences beside the sites'
# messages, and would keep a statement that is only somewhat like them.
_PULL = 1.5


# The output with which the heads defer. No usable row has an empty label.
_DEFER = ""
# Every site encodes these, whereas one site encodes all the sentences for the judge.
_DEFERRED_EVERY = 5


class JudgeRecipe(Recipe):
    """For plans with SOSNet's labels and no starter."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*super().outputs, _DEFER)

    @cached_property
    def public_examples(self) -> Shard:
        """The sentences on which the heads learn to defer."""
        examples = sentences(list(public_sentences())[::_DEFERRED_EVERY], self.outputs[0])
        deferring = np.eye(len(self.outputs), dtype=np.int8)[-1]
        return self.shard(examples, private=False).part(
            examples, lambda rows: np.tile(deferring, (len(rows), 1))
        )

    def _fitted_to_bundled_text(self) -> dict[str, Tensor]:
        hostile = public_sentences()
        shard = self.shard(sentences(hostile, self.outputs[0]), adapts=False, private=False)
        pooled, truth = shard.features.frozen(shard.windows()), shard.by_window([*hostile.values()])
        return self._judge.fitted(pooled, truth, self.plan.seed)

    def _fusion(self, members: Sequence[Member], starter: StarterPart | None) -> Fusion:
        labels, widths = self.plan.model.labels, [m.pooling.blocks[-1][0] for m in members]
        calm = [label in usually_harmless(labels) for label in labels]
        self._judge = Judge(widths, torch.tensor(calm, device=members[0].encoder.device))
        return self._judge


class Judge(Fusion):
    """One hidden layer on each member's last block: negation is not linear in those."""

    evidence_width = 1

    def __init__(self, widths: Sequence[int], harmless: Tensor) -> None:
        self._widths, self._harmless, device = list(widths), harmless, harmless.device
        self._centre = torch.zeros(sum(widths), device=device)
        # The last row of each is its bias.
        self._hidden = torch.zeros(sum(widths) + 1, JUDGE_UNITS, device=device)
        self._output = torch.zeros(JUDGE_UNITS + 1, device=device)
        self.pull = torch.zeros(1, device=device)

    def tensors(self) -> dict[str, Tensor]:
        named = {"centre": self._centre, "hidden": self._hidden, "output": self._output}
        return {f"judge.{name}": tensor for name, tensor in (named | {"pull": self.pull}).items()}

    def logits(self, opinions: Sequence[Tensor], evidence: Tensor) -> Tensor:
        return settle(self.outputs(opinions, evidence), self.pull, evidence[:, 0], self._harmless)

    def evidence(self, pooled: Sequence[Tensor]) -> Tensor:
        """The log-odds that it is hostile."""
        features = self._features(self._last_blocks(pooled), self._centre)
        return _forward(features, self._hidden, self._output)[:, None]

    def fitted(self, pooled: Sequence[Tensor], hostile: Tensor, seed: int) -> dict[str, Tensor]:
        """Values for `tensors`. Only for public data: nothing here is clipped or noised."""
        blocks, dice = self._last_blocks(pooled), torch.Generator().manual_seed(seed)
        centre = blocks.mean(0)
        features = self._features(blocks, centre)
        hidden, output = (
            (torch.randn(like.shape, generator=dice) / (3 * len(like)) ** 0.5).requires_grad_()
            for like in (self._hidden, self._output)
        )
        optimiser = torch.optim.AdamW([hidden, output], _STEP_SIZE, weight_decay=_WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
        for batch in torch.randint(len(features), (_STEPS, _BATCH), generator=dice):
            kept = torch.rand(_BATCH, features.shape[1], generator=dice) > _DROPOUT
            logits = _forward(features[batch] * kept / (1 - _DROPOUT), hidden, output)
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                logits, hostile[batch].float()
            ).backward()
            optimiser.step()
            schedule.step()
        hidden, output = hidden.detach(), output.detach()
        output[-1] -= _LENIENCY
        values = (centre, hidden, output, torch.tensor([_PULL]))
        return dict(zip(self.tensors(), values, strict=True))

    def _last_blocks(self, pooled: Sequence[Tensor]) -> Tensor:
        return torch.cat([p[:, -w:] for p, w in zip(pooled, self._widths, strict=True)], 1)

    def _features(self, blocks: Tensor, centre: Tensor) -> Tensor:
        return JUDGE_GAIN * torch.cat(unit_blocks(blocks - centre, self._widths), 1)


def _forward(features: Tensor, hidden: Tensor, output: Tensor) -> Tensor:
    return nn.functional.gelu(features @ hidden[:-1] + hidden[-1]) @ output[:-1] + output[-1]


def settle(outputs: Tensor, pull: Tensor, hostility: Tensor, harmless: Tensor) -> Tensor:
    """Logits by label, after the last output's probability is dealt out among the others.

    The judge parts it between the harmless and the harmful labels, and the heads within each part.
    """
    logits, deferred = outputs[:, :-1], outputs[:, -1:] + pull
    calm, harsh = (
        logits.masked_fill(m, -torch.inf).logsumexp(1, True) for m in (~harmless, harmless)
    )
    odds = torch.where(harmless, -hostility[:, None], hostility[:, None])
    gain = deferred - nn.functional.softplus(-odds) - torch.where(harmless, calm, harsh)
    return logits + nn.functional.softplus(gain)
