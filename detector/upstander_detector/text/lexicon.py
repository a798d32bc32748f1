"""A fixed list of English words, by which a disguised word is told from a code or a name."""

import math
from functools import cache
from pathlib import Path

_LONGEST = 18
_ENDING = 5
# In nats, as a word's cost is. A word that is not listed pays once, and again for each letter.
_UNKNOWN_WORD = 7.0
_UNKNOWN_LETTER = 2.6


@cache
def ranks() -> dict[str, int]:
    """Each word's place, from 1 for the most common."""
    return _listed("words.txt")


@cache
def harsh() -> dict[str, int]:
    """The words that people hide from filters, likeliest first. They decide no verdict."""
    return _listed("harsh.txt")


def is_word(letters: str) -> bool:
    return (word := letters.lower()) in ranks() or word in harsh()


def _listed(name: str) -> dict[str, int]:
    lines = Path(__file__).with_name(name).read_text("ascii").splitlines()
    words = (word for line in lines if not line.startswith("#") for word in line.split())
    return {word: rank for rank, word in enumerate(words, 1)}


@cache
def _costs() -> dict[str, float]:
    return {word: math.log(10 * rank) for word, rank in ranks().items() if len(word) <= _LONGEST}


@cache
def _endings() -> frozenset[str]:
    return frozenset(word[-size:] for word in _costs() for size in range(1, _ENDING + 1))


def word_starts(letters: str) -> list[int]:
    """Where the words of an unspaced text most likely start, by Zipf's law, in linear time."""
    costs, endings = _costs(), _endings()
    letters = "".join(c.lower() if len(c.lower()) == 1 else "?" for c in letters)
    best = [(0.0, 0)]
    unknown = (math.inf, 0)
    for end in range(1, len(letters) + 1):
        cost, start = min(unknown, (best[-1][0] + _UNKNOWN_WORD, end - 1))
        found = unknown = (cost + _UNKNOWN_LETTER, start)
        for start in range(end - 1, max(0, end - _LONGEST) - 1, -1):
            if (word := letters[start:end]) in costs:
                found = min(found, (best[start][0] + costs[word], start))
            elif end - start <= _ENDING and word not in endings:
                break
        best.append(found)
    starts = [len(letters)]
    while starts[-1]:
        starts.append(best[starts[-1]][1])
    return starts[:0:-1]
