"""A fixed list of English words, by which a disguised word is told from a code or a name."""

import math
from functools import cache
from pathlib import Path

_LONGEST = 18
# In nats, as a word's cost is. A word that is not listed pays once, and again for each letter.
_UNKNOWN_WORD = 7.0
_UNKNOWN_LETTER = 2.6


@cache
def ranks() -> dict[str, int]:
    """Each word's place, from 1 for the most common."""
    lines = Path(__file__).with_name("words.txt").read_text("ascii").splitlines()
    words = (word for line in lines if not line.startswith("#") for word in line.split())
    return {word: rank for rank, word in enumerate(words, 1)}


def word_starts(letters: str) -> list[int]:
    """Where the words of an unspaced text most likely start, by Zipf's law, in linear time."""
    known = ranks()
    best = [(0.0, 0)]
    unknown = (math.inf, 0)
    for end in range(1, len(letters) + 1):
        cost, start = min(unknown, (best[-1][0] + _UNKNOWN_WORD, end - 1))
        unknown = (cost + _UNKNOWN_LETTER, start)
        options = [
            (best[start][0] + math.log(10 * rank), start)
            for start in range(max(0, end - _LONGEST), end)
            if (rank := known.get(letters[start:end].lower()))
        ]
        best.append(min([unknown, *options]))
    starts = [len(letters)]
    while starts[-1]:
        starts.append(best[starts[-1]][1])
    return starts[:0:-1]
