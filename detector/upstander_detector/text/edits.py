"""A text that is rewritten step by step, with a map back to the text as it was given."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

Edit = tuple[int, int, str]
"""A span, and the text that replaces it."""
Step = Callable[[str], Iterable[Edit]]
"""Gives a text's edits from left to right."""


@dataclass(frozen=True)
class Normalised:
    """A normalised text. Its character `i` came from `original[starts[i]:ends[i]]`."""

    text: str
    starts: list[int]
    ends: list[int]

    @classmethod
    def unchanged(cls, text: str) -> "Normalised":
        return cls(text, list(range(len(text))), list(range(1, len(text) + 1)))

    def source(self, start: int, end: int) -> tuple[int, int]:
        """The span of the original that gave `text[start:end]`, which may have run backwards."""
        last = end - 1
        return min(self.starts[start], self.starts[last]), max(self.ends[start], self.ends[last])

    def after(self, steps: Iterable[Step]) -> "Normalised":
        for step in steps:
            if edits := step(self.text):
                self = self.edited(edits)
        return self

    def edited(self, edits: Iterable[Edit]) -> "Normalised":
        """Replace spans, given from left to right."""
        parts: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        done = 0
        for start, end, replacement in edits:
            if replacement == self.text[start:end]:
                continue
            first, last = self.source(start, end)
            parts += [self.text[done:start], replacement]
            starts += self.starts[done:start] + [first] * len(replacement)
            ends += self.ends[done:start] + [last] * len(replacement)
            done = end
        if not parts:
            return self
        return Normalised(
            "".join(parts) + self.text[done:], starts + self.starts[done:], ends + self.ends[done:]
        )

    def mirrored(self, spans: Iterable[tuple[int, int]]) -> "Normalised":
        """With each of the spans, which must not overlap, running the other way."""
        order = list(range(len(self.text)))
        for start, end in spans:
            order[start:end] = order[start:end][::-1]
        text = "".join(self.text[i] for i in order)
        return Normalised(text, [self.starts[i] for i in order], [self.ends[i] for i in order])


def replacing(pattern: str | re.Pattern[str], by: str | Callable[[re.Match[str]], str]) -> Step:
    find = re.compile(pattern).finditer
    if isinstance(by, str):
        return lambda text: ((*match.span(), by) for match in find(text))
    return lambda text: ((*match.span(), by(match)) for match in find(text))


def only_if(needed: Callable[[str], object], step: Step) -> Step:
    """Most messages need few of the steps, and a quick test shows which."""
    return lambda text: step(text) if needed(text) else ()


def beyond_ascii(step: Step) -> Step:
    return lambda text: () if text.isascii() else step(text)


def keeping(match: re.Match[str], *groups: int | str, gap: str = "") -> Iterator[Edit]:
    """Replaces all of a match but these groups by `gap`, so that their words keep their places."""
    done = match.start()
    for start, end in sorted(match.span(group) for group in groups if match[group]):
        if start > done:
            yield done, start, gap
        done = end
    if match.end() > done:
        yield done, match.end(), gap


def unwrapping(pattern: str, *groups: int | str, gap: str = "") -> Step:
    find = re.compile(pattern).finditer
    return lambda text: (edit for match in find(text) for edit in keeping(match, *groups, gap=gap))
