"""The answer that a report opens with: was the run worth it?"""

import math
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import BaseModel

from upstander_common.pages import counted

Z95 = 1.96
TOO_FEW = "There are too few messages to tell whether it was worth it."

_FEWEST_OF_A_KIND = 10
# A change of less than the first is not worth a mention, and an interval wider than the second
# leaves room for one that is.
_SLIGHT, _WIDE = 0.005, 0.06


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, count: float, rows: float) -> Self:
        """Wilson's interval, which holds for few rows and at 0 and 1."""
        centre, scale = count + Z95**2 / 2, rows + Z95**2
        half = Z95 * math.sqrt(count * (rows - count) / rows + Z95**2 / 4)
        low, high = max((centre - half) / scale, 0), min((centre + half) / scale, 1)
        return cls(value=count / rows, low=min(low, count / rows), high=max(high, count / rows))

    def less(self, other: "Estimate", correlation: float = 0) -> "Estimate":
        """Newcombe's interval for a difference. Figures from the same rows are correlated."""

        def side(one: float, two: float) -> float:
            return math.sqrt(max(one**2 + two**2 - 2 * correlation * one * two, 0))

        value = self.value - other.value
        low = value - side(self.value - self.low, other.high - other.value)
        high = value + side(self.high - self.value, other.value - other.low)
        return Estimate(value=value, low=low, high=high)


class Flagged(BaseModel):
    """How many harmful and harmless messages a model flags."""

    caught: int
    false_alarms: int
    auc: Estimate | None = None


@dataclass(frozen=True)
class Answer:
    tone: Literal["yes", "no", "unclear"]
    sentence: str
    notes: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    rows: list[tuple[str, list[Estimate | None]]] = field(default_factory=list)


class Worth(BaseModel):
    """A run's model beside what a site would have had without the run, on the same messages."""

    harmful: int
    harmless: int
    shared: Flagged
    start: Flagged | None = None
    gain: Estimate | None = None
    """In the AUC or, where only flags are known, in the mean of the two shares that are right."""
    kinds: Estimate | None = None
    """The share of abuse that is given the right label, if that clearly beats a guess."""

    def answer(self, where: str, start: str = "the starter") -> Answer:
        models = [self.shared, *filter(None, [self.start])]
        caught = [self._share(model.caught, self.harmful) for model in models]
        alarms = [self._share(model.false_alarms, self.harmless) for model in models]
        rows = [("Abuse caught", caught), ("False alarms", alarms)]
        rows += [("Ranking", [model.auc for model in models])] * (self.shared.auc is not None)
        tone, sentence = self._sentence(start)
        notes = [
            f"This was measured on {where}: {counted(self.harmful, 'abusive message')} and "
            f"{self.harmless:,} harmless."
        ]
        if sentence == TOO_FEW:
            notes.append("A few hundred labelled messages of each kind would usually tell.")
        names = ["Shared model", start.removeprefix("the ").capitalize()]
        return Answer(tone, sentence, notes, names[: len(models)], rows)

    def _sentence(self, start: str) -> tuple[Literal["yes", "no", "unclear"], str]:
        if min(self.harmful, self.harmless) < _FEWEST_OF_A_KIND:
            return "unclear", TOO_FEW
        own, gain = f"catches {self._rates(self.shared)}", self.gain
        if self.start is None or gain is None:
            return "unclear", f"The shared model {own}, and there is no starter to hold it against."
        both = f"it {own}, where {start} catches {self._rates(self.start)}."
        if gain.low > 0 and gain.value > _SLIGHT:
            return "yes", f"It was worth it: the shared model is better, and {both}"
        if gain.high < 0 and gain.value < -_SLIGHT:
            return "no", f"It was not worth it: the shared model is worse, and {both}"
        if self.kinds:
            return "yes", (
                f"It was worth it for the labels: the shared model names the right kind of "
                f"{self.kinds.value:.0%} of abuse, though it is not clearly better at finding it."
            )
        if gain.high - gain.low > _WIDE:
            return "unclear", TOO_FEW
        return "unclear", f"It made no clear difference: the shared model is no better, and {both}"

    def _rates(self, model: Flagged) -> str:
        caught, alarms = model.caught / self.harmful, model.false_alarms / self.harmless
        return f"{caught:.0%} of abuse with {alarms:.0%} false alarms"

    @staticmethod
    def _share(count: int, rows: int) -> Estimate | None:
        return Estimate.of_share(count, rows) if rows else None
