"""Words with no spaces between them."""

import re
from collections.abc import Iterator
from itertools import pairwise

from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import ranks, word_starts

# Tags, names and addresses are joined by right.
_RUN = re.compile(r"(?<![\w#@/])[A-Za-z]{7,}(?![\w@/]|\.(?:com|org|net)\b)")
_YOU = frozenset(("you", "your", "youre", "yourself", "urself"))
_SMALL = _YOU | {
    *("i", "a", "u", "ur", "is", "are", "the", "my", "me", "to", "of", "and", "we", "they"),
    *("she", "he", "all", "go", "not", "this", "that", "will", "should", "so", "up", "get"),
    *("no", "it", "for", "her"),
}
_COMMON = 400
_MOSTLY = 0.6
_LONGER_THAN_WORDS = 20


def joined(text: str) -> Iterator[Edit]:
    """A long word that is not listed may be spelt with short ones, so it must read as a phrase."""
    alone = _LONGER_THAN_WORDS * text.count(" ") < len(text)
    for run in _RUN.finditer(text):
        letters = run[0].lower()
        # In a sentence, a capital marks a name, or one of German's long nouns.
        if letters in ranks() or (run.start() and run[0].istitle() and len(letters) < 30):
            continue
        starts = word_starts(letters)
        words = [letters[a:b] for a, b in pairwise([*starts, len(letters)])]
        if _is_phrase(words, len(letters), alone):
            for i in (run.start() + start for start in starts[1:]):
                yield i, i + 1, f" {text[i]}"


def _is_phrase(words: list[str], length: int, alone: bool) -> bool:
    known = [word for word in words if _is_word(word)]
    small = len({word for word in words if word in _SMALL and len(word) > 1})
    if length >= _LONGER_THAN_WORDS and (small > 1 or alone):
        return len(set(known)) > 2 and sum(map(len, known)) >= _MOSTLY * length
    if len(known) < len(words):
        return False
    enough = alone or (small > 1 and length > 11)
    return bool(_YOU.intersection(words)) or (len(set(words)) > 2 and enough)


def _is_word(word: str) -> bool:
    return word in _SMALL or (word in ranks() and (len(word) > 2 or ranks()[word] < _COMMON))
