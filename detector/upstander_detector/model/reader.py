"""From a normalised message to what the members read of it. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan.learning import Step
from upstander_detector.model.rules import Rules
from upstander_detector.text.preprocess import preprocessed
from upstander_detector.text.tone import tones
from upstander_detector.text.windows import windows


class Tokeniser(Protocol):
    @property
    def max_tokens(self) -> int: ...

    def tokenise(self, texts: Sequence[str]) -> list[list[int]]: ...


@dataclass(frozen=True)
class Reader:
    tokenisers: Sequence[Tokeniser]
    rules: Rules
    steps: tuple[Step, ...] = ()
    reads_tone: bool = False

    def windows(self, normalised: str) -> list[str]:
        return windows(normalised, self._fits, self.rules.reading)

    def text(self, window: str) -> str:
        return preprocessed(window, self.steps)

    def tone(self, windows: Sequence[str]) -> NDArray[np.float32]:
        return tones(windows) if self.reads_tone else np.zeros((len(windows), 0), np.float32)

    def _fits(self, window: str) -> bool:
        text = self.text(window)
        # No tokeniser makes more tokens than bytes, apart from the few that it adds.
        return all(
            len(text.encode()) + 4 <= tokeniser.max_tokens
            or len(tokeniser.tokenise([text])[0]) <= tokeniser.max_tokens
            for tokeniser in self.tokenisers
        )
