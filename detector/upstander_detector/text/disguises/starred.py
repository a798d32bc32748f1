"""Stars for letters, as in l*ser."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import harsh, is_word, ranks

_STARRED = re.compile(r"(?<![\w*])[A-Za-z]++\*[A-Za-z*]*+(?!\w)")
_LONGEST = 18


def starred_harsh(text: str) -> Iterator[Edit]:
    """People star the words that offend, so sh*t is not "shot"."""
    return _filled(text, harsh)


def starred(text: str) -> Iterator[Edit]:
    return _filled(text, ranks)


def _filled(text: str, words: Callable[[], dict[str, int]]) -> Iterator[Edit]:
    for match in _STARRED.finditer(text):
        token = match[0].lower()
        letters = token.replace("*", "")
        # A star after a word corrects a slip, or points to a footnote.
        after = token.rstrip("*") == letters
        if len(token) > _LONGEST or (after and (words is ranks or _is_whole(letters, token))):
            continue
        if words is ranks and len(letters) < max(2, len(token) / 2):
            continue
        emphasis = token.count("*") % 2 == 0 and len(letters) > 3 and is_word(letters)
        word = (
            None if letters in harsh() or (emphasis and words is ranks) else matching(token, words)
        )
        if word:
            word = word.upper() if match[0].isupper() and len(letters) > 1 else word
        elif after or len(letters) < 3 or not is_word(letters):
            continue
        for i in (i for i, sign in enumerate(token) if sign == "*"):
            yield match.start() + i, match.start() + i + 1, word[i] if word else ""


def _is_whole(letters: str, token: str) -> bool:
    return len(token) - len(letters) < 3 and len(letters) > 1 and is_word(letters)


@lru_cache(4096)
def matching(token: str, words: Callable[[], dict[str, int]]) -> str | None:
    shown = [(i, letter) for i, letter in enumerate(token) if letter != "*"]
    alike = _by_shape(words).get((token[0], len(token)), ())
    return next((word for word in alike if all(word[i] == letter for i, letter in shown)), None)


@cache
def _by_shape(words: Callable[[], dict[str, int]]) -> dict[tuple[str, int], list[str]]:
    found: dict[tuple[str, int], list[str]] = {}
    for word in words():
        found.setdefault((word[0], len(word)), []).append(word)
    return found
