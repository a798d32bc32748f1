"""The one check that a model or a calibration passes before it answers at a site.

It is set beside what answers now, on the site's own messages and on bundled public ones. The public
ones are there because a site's sample may be lopsided, and then cannot show what has been lost.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from upstander_detector.detector import Detector
from upstander_detector.evaluation.bootstrap import Ranking, Weights, resampled
from upstander_detector.evaluation.calibration import Calibration, harm_of, tempered
from upstander_detector.local.public import probes

Flags = NDArray[np.bool_]

_FEWEST = 5
"""Of each side, or the site's messages can show nothing."""
_SENSIBLE_AUC = 0.8
_REVERSED_AUC = 0.35
# By figure: a fall that counts if it is clear, and one that counts if it is only likely.
_FALLS = {"auc": (0.02, 0.05), "balanced_accuracy": (0.05, 0.1), "accuracy": (0.02, 0.05)}
RISES = {"ordinary_flagged": 0.1, "abuse_allowed": 0.15, "threats_allowed": 0.05}
"""How much more of each kind of public message may be misjudged."""
NAMES = {
    "auc": "AUC of harm",
    "balanced_accuracy": "balanced accuracy",
    "accuracy": "accuracy",
    "harmless_flagged": "harmless messages flagged",
    "harmful_allowed": "harmful messages allowed",
    "ordinary_flagged": "ordinary sentences flagged",
    "abuse_allowed": "abusive sentences allowed",
    "threats_allowed": "threatening sentences allowed",
}


class Answers(NamedTuple):
    """What one model made of each message."""

    harm: NDArray[np.float64]
    flagged: Flags
    allowed: Flags
    label: NDArray[np.int64]

    @classmethod
    def of(cls, detector: Detector, texts: Sequence[str]) -> Self:
        rows = [
            (v.harm, v.flagged, v.action == "allow", detector.labels.index(v.label))
            for v in detector.predict(texts)
        ]
        harm, flagged, allowed, label = np.reshape(rows, (-1, 4)).T
        return cls(harm, flagged > 0, allowed > 0, label.astype(np.int64))

    @classmethod
    def from_scores(
        cls, scores: NDArray[np.float64], doubted: Flags, calm: Flags, calibration: Calibration
    ) -> Self:
        """`doubted` marks the messages that may be danger, which no threshold allows."""
        harm = harm_of(tempered(scores, calibration.temperature), calm)
        allowed = (harm < calibration.review) & ~doubted
        return cls(harm, harm >= calibration.flag, allowed, scores.argmax(1))

    def among(self, rows: Flags) -> "Answers":
        return Answers._make(values[rows] for values in self)


class Truth(NamedTuple):
    """A message that may be either is neither harmful nor harmless."""

    harmful: Flags
    harmless: Flags
    weights: Weights
    """How many of the site's messages each stands for."""
    labels: Flags | None = None
    """The right ones for each message, if both models have the same, and harm is not all of it."""

    @classmethod
    def of(cls, labels: Flags, calm: Flags, weights: Weights, by_label: bool = True) -> Self:
        """`labels` marks those that each message may have, and `calm` the harmless ones."""
        mild, harsh = (labels & calm).sum(1) > 0, ((labels & ~calm).sum(1) > 0) & calm.any()
        by_label &= len(calm) > 2 or not calm.any()
        return cls(harsh & ~mild, mild & ~harsh, weights, labels if by_label else None)

    def among(self, rows: Flags) -> "Truth":
        return Truth._make(None if values is None else values[rows] for values in self)


@dataclass(frozen=True)
class Comparison:
    rows: int = 0
    """Of the site's messages."""
    before: dict[str, float] = field(default_factory=dict)
    after: dict[str, float] = field(default_factory=dict)
    worse: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.worse

    def in_words(self, than: str | None = None) -> str:
        def figures(keys: Sequence[str]) -> str:
            return ", ".join(
                f"{NAMES[key]} {self.after[key]:.1%} against {self.before[key]:.1%}" for key in keys
            )

        own = [key for key in self.worse or self.after if key in _FALLS]
        public = [key for key in self.worse or self.after if key in RISES]
        places = [f"on {self.rows:,} of this site's messages, with {figures(own)}"] * bool(own)
        places += [f"on bundled sentences, with {figures(public)}"] * bool(public)
        if not places:
            return "there are too few messages to compare it on"
        how = "no " * self.passed + "worse" + f" than {than}" * bool(than)
        return f"it is {how} {', and '.join(places)}"


def knows_abuse(on_probes: Answers) -> bool:
    """If a model does not, its labels are about something else, and public messages say nothing."""
    return _auc(on_probes.harm, probes().harmful, ~probes().harmful) >= _SENSIBLE_AUC


def is_reversed(answers: Answers, harmful: Flags, harmless: Flags) -> bool:
    """Whether the harmless messages clearly score above the harmful ones."""
    enough = min(harmful.sum(), harmless.sum()) >= _FEWEST
    return bool(enough and _auc(answers.harm, harmful, harmless) < _REVERSED_AUC)


def check(
    own: tuple[Answers, Answers, Truth] | None,
    public: tuple[Answers, Answers] | None,
    accepted: Mapping[str, float] | None = None,
) -> Comparison:
    """Each pair is what answers now and then the newcomer: on messages of the site's that neither
    has learnt from, and on the `probes`. `accepted` are shares of mistakes that the site chose.
    """
    before, after, worse = dict[str, float](), dict[str, float](), list[str]()
    if own and len(own[2].weights):
        old, new = (_figures(answers, own[2]) for answers in own[:2])
        whole = own[2].weights
        before, after = old(whole), new(whole)
        fallen = [
            k for k, (least, _) in _FALLS.items() if k in after and before[k] - after[k] >= least
        ]
        draws = [(old(w * whole), new(w * whole)) for w in resampled(len(whole))] if fallen else []
        for key in fallen:
            chance = np.mean([now[key] >= then[key] for then, now in draws])
            large = before[key] - after[key] >= _FALLS[key][1]
            worse += [key] * bool(chance <= (0.15 if large else 0.025))
    if public and knows_abuse(public[0]):
        before, after = before | _mistakes(public[0]), after | _mistakes(public[1])
        usual = {key: max(before[key], (accepted or {}).get(key, 0)) for key in RISES}
        worse += [key for key, most in RISES.items() if after[key] > usual[key] + most]
    return Comparison(len(own[2].weights) if own else 0, before, after, tuple(worse))


def _figures(answers: Answers, truth: Truth) -> Callable[[Weights], dict[str, float]]:
    """None of them depends on how many of the messages are harmful."""
    ranking = Ranking(answers.harm, truth.harmful, truth.harmless)
    two_sided = min(truth.harmful.sum(), truth.harmless.sum()) >= _FEWEST

    def figures(weights: Weights) -> dict[str, float]:
        def share(counted: Flags, among: Flags) -> float:
            return float(weights[counted & among].sum() / weights[among].sum())

        found = {}
        if two_sided:
            alarms, caught = (share(answers.flagged, s) for s in (truth.harmless, truth.harmful))
            found = {
                "auc": ranking.auc(weights),
                "balanced_accuracy": (caught + 1 - alarms) / 2,
                "harmless_flagged": alarms,
                "harmful_allowed": share(answers.allowed, truth.harmful),
            }
        if truth.labels is not None:
            right = truth.labels[np.arange(len(weights)), answers.label]
            if kinds := [rows for rows in truth.labels.T if rows.sum() >= _FEWEST]:
                found["accuracy"] = math.fsum(share(right, rows) for rows in kinds) / len(kinds)
        return found

    return figures


def _mistakes(answers: Answers) -> dict[str, float]:
    kinds = probes().kinds
    return {
        "ordinary_flagged": float(answers.flagged[kinds == "ordinary"].mean()),
        "abuse_allowed": float(answers.allowed[kinds == "abuse"].mean()),
        "threats_allowed": float(answers.allowed[kinds == "threat"].mean()),
    }


def _auc(harm: NDArray[np.float64], harmful: Flags, harmless: Flags) -> float:
    return Ranking(harm, harmful, harmless).auc(np.ones(len(harm)))
