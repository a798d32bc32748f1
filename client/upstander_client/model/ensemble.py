"""The members as one model over one flat vector."""

import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upstander_client.model.judge import Judge, settle
from upstander_client.model.member import Member, Tokens
from upstander_client.model.windows import windows
from upstander_common.labels import SOSNET, usually_harmless
from upstander_common.layout import Layout, Vector
from upstander_common.plan import Plan

# The name of the output that defers to the judge. No usable row has an empty label.
DEFER = ""

_BATCH_TOKENS = 2048
_MAX_HEAD = 200.0
_MAX_ADAPTER_OUTPUT = 10.0


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


class Ensemble:
    """Hold `lock` from `load` until the last use: sites in one process share an instance."""

    def __init__(self, plan: Plan, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self.lock = threading.RLock()
        self.labels = plan.model.labels
        # The judge knows what hostility is, which need not be what other labels are about.
        judged = plan.training.public_examples and set(self.labels) == set(SOSNET)
        self.outputs = (*self.labels, DEFER) if judged else self.labels
        sources = plan.model.members
        self.members = [
            Member(name, source, plan, len(self.outputs), self.device)
            for name, source in zip(_short_names(sources), sources, strict=True)
        ]
        self._harmless = [self.labels.index(label) for label in plan.model.harmless_labels]
        self._tensors = {name: t for member in self.members for name, t in member.tensors().items()}
        self.judge = Judge([m.last_width for m in self.members], self.device) if judged else None
        self._tensors |= self.judge.tensors() if self.judge else {}
        calm = [label in usually_harmless(self.labels) for label in self.labels]
        self._calm = torch.tensor(calm, device=self.device)
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}
        self.layout = Layout(self.shapes)
        self.adapter_values = b""
        """Tells one setting of the adapters from another. Empty while they are all zero."""
        self._max_b = _MAX_ADAPTER_OUTPUT / (plan.model.adapter_scale * plan.model.rank**0.5)

    def tensors(self) -> list[Tensor]:
        """In the vector's order."""
        return [self._tensors[name] for name in self.layout.names()]

    def load(self, vector: Vector) -> None:
        """Weights are held within bounds that training does not reach. Beyond them a server could
        magnify rounding errors, which depend on a message's neighbours in its batch.
        """
        heads, trainable = self.layout.trained("heads"), self.layout.trained("adapters")
        bounded = vector.copy()
        bounded[:heads] = vector[:heads].clip(-_MAX_HEAD, _MAX_HEAD)
        bounded[heads:trainable] = vector[heads:trainable].clip(-self._max_b, self._max_b)
        with torch.no_grad():
            for name, values in self.layout.split(bounded).items():
                self._tensors[name].copy_(torch.from_numpy(values))
        adapters = bounded[heads:trainable]
        self.adapter_values = adapters.tobytes() if adapters.any() else b""

    def reset(self) -> None:
        self.load(np.zeros(self.layout.size, np.float32))

    def windows(self, normalised: str) -> list[str]:
        return windows(normalised, self._fits)

    def _fits(self, text: str) -> bool:
        encoders = [member.encoder for member in self.members]
        # No tokeniser makes more tokens than bytes, apart from the few that it adds.
        return all(
            len(text.encode()) + 4 <= encoder.max_tokens
            or len(encoder.tokenise([text])[0]) <= encoder.max_tokens
            for encoder in encoders
        )

    def fuse(self, pooled: Sequence[Tensor]) -> Tensor:
        """Logits by label."""
        outputs, judge = self.heads(pooled), self.judge
        return (
            settle(outputs, judge.pull, judge.hostility(pooled), self._calm) if judge else outputs
        )

    def heads(self, pooled: Sequence[Tensor]) -> Tensor:
        """The mean of the members' logits, scaled so that their number leaves gradients' length."""
        length = len(self.members) ** 0.5
        pairs = zip(self.members, pooled, strict=True)
        return torch.stack([member.logits(states, length) for member, states in pairs]).mean(0)

    def deciding(self, logits: Tensor, counts: Sequence[int]) -> list[int]:
        """For each message, its most harmful window; with no harmless label, its clearest."""
        logs = logits.log_softmax(1)
        urgency = -logs[:, self._harmless].logsumexp(1) if self._harmless else logs.amax(1)
        values, starts = urgency.cpu().numpy(), np.cumsum([0, *counts])[:-1]
        return [int(s + values[s : s + n].argmax()) for s, n in zip(starts, counts, strict=True)]

    def verdicts(
        self, logits: Tensor, counts: Sequence[int]
    ) -> tuple[NDArray[np.float64], list[int]]:
        """Each message's probabilities from its windows' logits, and its deciding window.

        The odds of harm are divided by the number of windows that would tile the message. Otherwise
        a long harmless message would nearly always hold one window that is flagged by chance.
        """
        chosen = self.deciding(logits, counts)
        best = logits[chosen].cpu().double()
        best[:, self._harmless] += ((torch.tensor(counts).double() + 1) / 2).log()[:, None]
        return best.softmax(1).numpy(), chosen

    @torch.no_grad()
    def scores(self, normalised: Sequence[str]) -> tuple[NDArray[np.float64], list[str]]:
        """Each message's probabilities and deciding window, which depend on that message alone."""
        by_message = [self.windows(text) for text in normalised]
        every = [window for parts in by_message for window in parts]
        place = {window: i for i, window in enumerate(dict.fromkeys(every))}
        distinct = self.fuse([self._pooled(member, list(place)) for member in self.members])
        logits = distinct[[place[window] for window in every]]
        scores, chosen = self.verdicts(logits, [len(parts) for parts in by_message])
        return scores, [every[i] for i in chosen]

    def _pooled(self, member: Member, texts: Sequence[str]) -> Tensor:
        tokens = member.encoder.tokenise(texts)
        pooled = torch.empty(len(texts), len(member.centre), device=self.device)
        for batch in batches_by_length(tokens):
            pooled[batch] = member.encode([tokens[i] for i in batch])[0]
        return pooled


def batches_by_length(tokens: Tokens) -> Iterator[list[int]]:
    """Positions in batches of similar length, so that little work goes on padding."""
    batch: list[int] = []
    for i in sorted(range(len(tokens)), key=lambda i: len(tokens[i])):
        if batch and (len(batch) + 1) * len(tokens[i]) > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(i)
    if batch:
        yield batch


def _short_names(sources: Sequence[str]) -> list[str]:
    names = [re.sub(r"[^\w-]", "_", PurePath(source).name) for source in sources]
    return [f"{name}-{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
