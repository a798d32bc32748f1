"""The words of a message, tied to the text as given, and the message with some of them removed."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from upstander_detector.text.normalise import Normalised, normalise

Span = tuple[int, int]
Part = Literal["message", "passage", "quotation", "reply"]
Score = Callable[[Sequence[str]], NDArray[np.float64]]

# To `re`, the vowel signs of scripts such as Devanagari are not part of a word.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_WORD = re.compile(rf"@?\w(?:[\w{_MARKS}]|(?:['’]|\*+)\w)*")


@dataclass(frozen=True)
class Word:
    """`word` is `text[start:end]` of the text as given. A positive weight supports the label."""

    word: str
    start: int
    end: int
    weight: float


@dataclass(frozen=True)
class Explanation:
    """Weights are in log-odds of `label`, which is the verdict's or else the attribute asked for.
    `r2` is how well they predict the effect of removing words, on removals that they were not
    fitted to. Only "ig" has a `completeness_error`. `part` is what gave the verdict and is
    explained: the whole message, a passage of a long one, a quotation, or the reply to one.
    """

    label: str
    r2: float
    words: list[Word]
    completeness_error: float | None = None
    part: Part = "message"


def term(word: str) -> str:
    """What all spellings of a word in the text as given have in common."""
    return normalise(word).text.casefold()


class Passage:
    """The window of a message that is explained. `spans` are its words, and count from its start.

    A word that is repeated is one term, and `terms` numbers each word's. The model counts a token
    once, so removing one copy would show next to nothing.
    """

    def __init__(self, original: str, normalised: Normalised, window: str) -> None:
        self.text, self._original = window, original
        offset = normalised.text.index(window)
        # The words that name one emoji have one source, and so become one word.
        by_source: dict[Span, Span] = {}
        for match in _WORD.finditer(window):
            source = normalised.source(offset + match.start(), offset + match.end())
            by_source[source] = (by_source.get(source, match.span())[0], match.end())
        self._sources, self.spans = list(by_source), list(by_source.values())
        numbers: dict[str, int] = {}
        names = (window[start:end].casefold() for start, end in self.spans)
        self.terms = np.array([numbers.setdefault(name, len(numbers)) for name in names], int)
        self.size = len(numbers)

    def keeping(self, kept: NDArray[np.bool_]) -> str:
        """The text with only those terms."""
        parts, done = [], 0
        for (start, end), keep in zip(self.spans, kept[self.terms].tolist(), strict=True):
            if not keep:
                parts.append(self.text[done:start])
                done = end
        return " ".join("".join([*parts, self.text[done:]]).split())

    def words(self, weights: NDArray[np.float64]) -> list[Word]:
        """Each word with its term's weight, strongest first."""
        words = [
            Word(self._original[start:end], start, end, float(weight))
            for (start, end), weight in zip(self._sources, weights[self.terms], strict=True)
        ]
        return sorted(words, key=lambda word: -abs(word.weight))
