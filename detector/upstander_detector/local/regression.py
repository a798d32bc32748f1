"""A linear correction, fitted without noise. Cross-validation says how far to trust it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upstander_detector.local.lbfgs import Values, minimum
from upstander_detector.model.heads.personal import LOGIT_SCALE
from upstander_detector.model.targets import Targets
from upstander_detector.model.verdict import log_softmax

Flags = NDArray[np.bool_]

# Of each weight before any message is seen. At 0 the start is kept as it is.
VARIANCES = (0.0, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_FOLDS = 5
# A longer slope than this reaches the default clip.
_CLIPPED = 0.1
# With this many of the rarer side, a sample is half believed about where the two sides part.
_HALF_BELIEVED = 20


@dataclass(frozen=True)
class Problem:
    """A row for each message. Its loss has two parts: whether it is harmful, which has a weight
    and may be taught as a probability, and which of that side's labels it has.
    """

    inputs: NDArray[np.float32]
    prior: Values
    """The logits that the correction adds to."""
    calm: Flags
    """By label."""
    targets: Targets
    harm: Values
    weights: Values
    doubted: Flags
    """Whether it may be danger, which no correction changes."""
    taken: Values
    """What `as_if_unseen` added to the logits."""

    @classmethod
    def of(
        cls,
        inputs: NDArray[np.float32],
        prior: Values,
        calm: Flags,
        targets: Targets,
        doubted: Flags,
    ) -> "Problem":
        harmless, harmful = ((targets[:, side] == 1).any(1) for side in (calm, ~calm))
        weights = (harmless != harmful) * float(calm.any())
        return cls(inputs, prior, calm, targets, 1.0 * harmful, weights, doubted, 0 * prior)

    def __len__(self) -> int:
        return len(self.prior)

    def __getitem__(self, rows: slice | Flags) -> "Problem":
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_ROW})

    def __add__(self, other: "Problem") -> "Problem":
        both = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in _BY_ROW}
        return replace(self, **both)

    def logits(self, correction: NDArray[np.floating] | None = None) -> Values:
        added = 0 if correction is None else self.inputs @ correction.astype(np.float32)
        return self.prior + added

    def scores(self, correction: NDArray[np.floating] | None = None) -> Values:
        return np.exp(log_softmax(self.logits(correction)))

    def corrected(self, correction: NDArray[np.floating]) -> "Problem":
        return replace(self, prior=self.logits(correction))

    def anchored(self, weights: Values | float) -> "Problem":
        """Each message is to keep the harm that it has now, under whichever label."""
        harm, free = self.scores()[:, ~self.calm].sum(1), np.ones_like(self.targets)
        return replace(self, targets=free, harm=harm, weights=0 * harm + weights * self.calm.any())

    def balanced(self, stands_for: Values, may_shift: bool) -> "Problem":
        """How many of a sample's messages are harmful says how it was gathered, and little else. So
        the two sides are weighted until they pull equally, and the start's general level stays.

        If it `may_shift`, it goes some way towards what both the sample as it is and an even one
        would have. That mends a start which finds most of a site's harmless messages harmful.
        """
        weights, harm = self.weights * stands_for, self.scores()[:, ~self.calm].sum(1)
        sides = weights * self.harm, weights * (1 - self.harm)
        up, down = float(sides[0] @ (1 - harm)), float(sides[1] @ harm)
        if min(up, down) <= 0:
            return replace(self, weights=0 * weights)
        ratio, totals = math.log(down / up), [side.sum() for side in sides]
        if may_shift:
            rarer = min(map(np.count_nonzero, sides))
            even = math.log(totals[1] / totals[0])
            even = ratio + (even - ratio) * rarer / (rarer + _HALF_BELIEVED)
            ratio = sorted([ratio, even, 0])[1]
        weights = math.exp(ratio) * sides[0] + sides[1]
        # The sample is worth as many equal rows as would give its mean the same variance.
        return replace(self, weights=weights * weights.sum() / (weights @ weights))

    def loss(self, logits: Values) -> tuple[float, Values]:
        """Summed over the messages, with its slope in each logit."""
        asked, true = self.targets >= 0, self.targets == 1
        on_calm, on_harsh = (
            true[:, side].any(1, keepdims=True) for side in (self.calm, ~self.calm)
        )
        own_side = asked & np.where(self.calm, on_calm, on_harsh)
        terms: list[tuple[NDArray[np.bool_], Values | float]] = [(own_side, 1.0), (true, -1.0)]
        if self.calm.any():
            weights, harm = self.weights[:, None], self.harm[:, None]
            terms += [(asked, weights), (asked & ~self.calm, -weights * harm)]
            terms += [(asked & self.calm, -weights * (1 - harm))]
        loss, slopes = 0.0, np.zeros_like(logits)
        for among, factor in terms:
            kept = np.where(among, logits, -np.inf)
            top = kept.max(1, keepdims=True)
            total = (powers := np.exp(kept - top)).sum(1, keepdims=True)
            loss += float((factor * (top + np.log(total))).sum())
            slopes += factor / total * powers
        return loss, slopes

    def as_if_unseen(self, pull: float, weight: float) -> "Problem":
        """The shared model has seen these messages, which would make it look better than it is.
        This takes each one's own clipped gradient back out. `weight` is the plan's `harm_weight`.

        The result takes over this problem's inputs.
        """
        if not pull:
            return self
        slopes, calm = self.loss(self.prior)[1], self.calm
        back = pull * slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(min=_CLIPPED)
        if calm.any():
            mild, harsh = (
                (np.exp(log_softmax(self.prior[:, side])) * back[:, side]).sum(1, keepdims=True)
                for side in (calm, ~calm)
            )
            back += (1 - weight) * (harsh - mild) * calm
        self.inputs[:, -len(calm) :] += LOGIT_SCALE * (back - back.mean(1, keepdims=True))
        return replace(self, prior=self.prior + back, taken=back)

    def as_seen(self, correction: Values) -> Values:
        """The logits with `as_if_unseen` undone."""
        centred = self.taken - self.taken.mean(1, keepdims=True)
        read = LOGIT_SCALE * centred @ correction[-len(self.calm) :]
        logits: Values = self.logits(correction) - self.taken - read
        return logits

    def without(self, rows: slice) -> "Problem":
        """A message that may have any label has no loss, so no inputs need be copied."""
        targets, weights = self.targets.copy(), self.weights.copy()
        targets[rows], weights[rows] = 1, 0
        return replace(self, targets=targets, weights=weights)

    def fit(self, variance: float, start: Values | None = None) -> Values:
        shape = self.inputs.shape[1], len(self.calm)
        if not variance:
            return np.zeros(shape)
        # Steps in units of each input's curvature, so that a few dozen are enough.
        squares = np.einsum("ij,ij->j", self.inputs, self.inputs).astype(np.float64)
        scale = (squares[:, None] / 5 + 1 / variance) ** -0.5

        def objective(scaled: Values) -> tuple[float, Values]:
            correction = scale * scaled
            loss, slopes = self.loss(self.logits(correction))
            gradient = (slopes.T.astype(np.float32) @ self.inputs).T + correction / variance
            return loss + np.square(correction).sum() / variance / 2, scale * gradient

        first = np.zeros(shape) if start is None else start / scale
        correction: Values = scale * minimum(objective, first)
        return correction


_BY_ROW = ("inputs", "prior", "targets", "harm", "weights", "doubted", "taken")


class Trial(NamedTuple):
    """How a variance did under cross-validation."""

    variance: float
    scores: Values
    """Each message's, from the fold that did not learn from it."""


def cross_validated(own: Problem, anchors: Problem, variances: Iterable[float]) -> Iterator[Trial]:
    """Ever larger variances, for as long as each does better than the last. Rows come shuffled."""
    count, whole = len(own), own + anchors
    held_out = [slice(count * i // _FOLDS, count * (i + 1) // _FOLDS) for i in range(_FOLDS)]
    folds = [whole.without(held) for held in held_out]
    fitted: list[Values | None] = [None] * _FOLDS
    least = math.inf
    for variance in variances:
        corrections = [fold.fit(variance, last) for fold, last in zip(folds, fitted, strict=True)]
        parts = list(zip((own[held] for held in held_out), corrections, strict=True))
        unseen = np.concatenate([part.logits(found) for part, found in parts])
        seen = np.concatenate([part.as_seen(found) for part, found in parts])
        # What was taken out depends on the label, and a correction could read the label from it.
        worse = max(unseen, seen, key=lambda logits: own.loss(logits)[0])
        if (loss := own.loss(worse)[0] / count) >= least:
            return
        least, fitted = loss, [*corrections]
        yield Trial(variance, np.exp(log_softmax(worse)))
