"""Hashtags, handles and links that are made of words."""

import re
from collections.abc import Iterator
from itertools import pairwise

from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import harsh, is_word, ranks, word_starts

_NAME = re.compile(
    r"(?=[@#hHwW])(?:(?:(?i:https?://(?:www\.)?|\bwww\.))(?P<link>\S++)"
    r"|(?<![\w@&/])(?:@(?P<handle>\w++(?:['’.-]\w++)*+)|#(?![\da-f]{6}\b)(?P<tag>\w++(?:['’]\w++)*+)))"
)
_PART = re.compile(
    r"[A-ZÀ-Þ]++(?![a-zß-ÿ])|[A-ZÀ-Þ]+(?=[A-ZÀ-Þ])|[A-ZÀ-Þ]?[^\W\dA-ZÀ-Þ_]++(?:['’][a-z]++)?|\d++"
)
_LETTERS = re.compile("[a-z]+")
_YOU = frozenset(("you", "your", "youre", "you're", "yourself", "u", "ur", "urself"))
_SHORT = re.compile("[aiu]|a[mnst]|b[ey]|[dgnst]o|[hmw]e|i[fnst]|my|o[fnr]|u[prs]")
_GRAMMAR = 60


def names(text: str) -> Iterator[Edit]:
    """A handle or link that only names somebody or something is left to be masked."""
    for name in _NAME.finditer(text):
        kind = name.lastgroup or ""
        spans = list(_parts(text, *name.span(kind)))
        words = [word for start, end in spans if (word := text[start:end].lower())[0].isalpha()]
        if kind == "tag" and len(words) > 1:
            mask = ""
        elif kind == "handle" and _is_phrase(words, parted="_" in name[0]):
            mask = "@user "
        elif kind == "link" and _is_aimed(words):
            mask = "http "
        else:
            continue
        yield name.start(), spans[0][0], mask
        for (_, end), (start, _) in pairwise(spans):
            yield (end, start, " ") if start > end else (start, start + 1, f" {text[start]}")


def says_something(value: str) -> bool:
    """Whether a setting's value, such as a tag's class, is prose."""
    words = _LETTERS.findall(value.lower())
    if "/" in value and " " not in value:
        return False
    spaced = [word for word in value.lower().split() if word.isalpha()]
    grammar = any(ranks().get(word, _GRAMMAR) < _GRAMMAR for word in spaced if len(word) > 1)
    return not harsh().keys().isdisjoint(words) or len(spaced) > (1 if grammar else 3)


def _is_phrase(words: list[str], parted: bool) -> bool:
    if not harsh().keys().isdisjoint(words):
        return True
    listed = sum(is_word(word) for word in words if len(word) > 1)
    return listed >= (2 if _YOU.intersection(words) else 3 if parted else 4)


def _is_aimed(words: list[str]) -> bool:
    """A headline in a link is somebody else's words, and a random code may spell anything."""
    found = len({word for word in words if len(word) > 3 and word in harsh()})
    addressed = any(len(word) > 2 and word in _YOU for word in words)
    return found > 1 or (addressed and sum(len(word) > 2 and is_word(word) for word in words) > 2)


def _parts(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    parts = list(_PART.finditer(text, start, end))
    # A writer who marks where words end has left few of them joined.
    shortest = 6 if sum(part[0].isalpha() for part in parts) == 1 else 11
    for part in parts:
        letters = part[0].lower()
        cuts = [0, len(letters)]
        if len(letters) >= shortest and _LETTERS.fullmatch(letters) and not is_word(letters):
            found = [*word_starts(letters), len(letters)]
            if _reads_well([letters[a:b] for a, b in pairwise(found)]):
                cuts = found
        yield from ((part.start() + a, part.start() + b) for a, b in pairwise(cuts))


def _reads_well(words: list[str]) -> bool:
    """A surname can be cut into short words too, such as "dick" and "son"."""
    sound = [word for word in words if (is_word if len(word) > 2 else _SHORT.fullmatch)(word)]
    if (length := sum(map(len, words))) >= 20:
        return sum(map(len, sound)) >= 0.7 * length
    long = min(map(len, words)) > 3 or len(words) > 2 or not _YOU.isdisjoint(words)
    return len(sound) == len(words) and long and words[-1] not in ("a", "i")
