"""How a model reads a message, and at which scores a person should see it."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from upstander_common.settings import Settings
from upstander_detector.text.readings import Reading

Probability = Annotated[float, Field(gt=0, lt=1)]


class Danger(Settings):
    """The least scores at which an attribute is danger, and at which it is worth a look."""

    danger: Probability
    review: Probability

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.review > self.danger:
            raise ValueError("a danger's review must not be above its danger.")
        return self


class Rules(Settings):
    """They are stored with a starter, and hold for every model that is built on it.

    The defaults are those of the first starter, whose files name none, and so never change.
    """

    reading: Reading = 1
    length_penalty: float = Field(default=1.0, ge=0, le=10)
    review: Probability | None = None
    """The least harm that goes to a person. Without one, it is half of the threshold."""
    dangers: dict[str, Danger] = Field(
        default={
            "threat": Danger(danger=0.5, review=0.5),
            "self_harm": Danger(danger=0.35, review=0.35),
        }
    )
    clearly_allowed: float | None = Field(default=None, gt=0, le=1)
    """In an ensemble, the first member decides alone if its harm and its dangers are all under
    this share of their `review`."""

    def review_below(self, threshold: float) -> float:
        return threshold / 2 if self.review is None else min(self.review, threshold)

    def dangers_in(self, scores: Mapping[str, float]) -> dict[str, float]:
        return {n: scores[n] for n, at in self.dangers.items() if scores.get(n, 0) >= at.danger}

    def doubts_in(self, scores: Mapping[str, float]) -> set[str]:
        """The dangers, and those that may be."""
        return {name for name, at in self.dangers.items() if scores.get(name, 0) >= at.review}
