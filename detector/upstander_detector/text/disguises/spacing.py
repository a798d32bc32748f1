"""Words, or whole sentences, with something between every two letters."""

import re
from collections.abc import Iterator
from itertools import compress, pairwise

from upstander_detector.text.disguises.digits import reading
from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import ranks, word_starts

_LETTER = r"[A-Za-z0-9@$\u00c0-\u058f]"
_PARTED = rf"(?<!\w)(?<!\w[./]){_LETTER}([-._*/|+~,·•]|[.,-] | [-.*/|] ){_LETTER}(?:\1{_LETTER})*"
# Punctuation is spaced out with the rest. The last letter must not be the start of another word.
_SPACED = (
    r"(?<![\w'’])[!-~\u00c0-\u058f](?: [!-~\u00c0-\u058f‘-”…](?![-._*]?[^\W_]|(?<=[Ii])['’]))+"
)
_RUN = re.compile(rf"{_PARTED}(?![^\W_])|{_SPACED}")
MAY_BE_SPACED = re.compile(r"[-._*/|+~,·• ][^\W_][-._*/|+~,·• ]{1,3}[^\W_](?![^\W_])")
_STRETCH = re.compile(r"[^\W_]+")
_VOWEL = re.compile("[aeiouy]")
_SHORTEST_WORD = 3
_SHORTEST_UNLISTED = 5
_LONGEST_UNLISTED = 24


def spacing(text: str) -> Iterator[Edit]:
    runs = list(_RUN.finditer(text))
    joined = [run[0][:: len(run[1] or " ") + 1] for run in runs]
    clear = [_is_disguise(run, letters) for run, letters in zip(runs, joined, strict=True)]
    separators = {run[1] for run in compress(runs, clear)}
    if not separators:
        return
    # A writer who leaves wider gaps between words has already said where they end.
    gaps = (text[one.end() : other.start()] for one, other in pairwise(runs))
    delimited = any(len(gap) > 1 and gap.isspace() for gap in gaps)
    for run, letters, sure in zip(runs, joined, clear, strict=True):
        alike = run[1] in separators if run[1] else delimited
        if not (sure or reading(letters) or (alike and re.search("[A-Za-z]", letters))):
            continue
        whole = run[1] or (delimited and len(letters) <= _LONGEST_UNLISTED)
        breaks = set() if whole else set(_breaks(letters))
        width = len(run[1] or " ")
        for i in range(1, len(letters)):
            if i not in breaks:
                end = run.start() + i * (width + 1)
                yield end - width, end, ""


def _is_disguise(run: re.Match[str], letters: str) -> bool:
    """Initials, lists, formulas and numbers are written like this too."""
    longest = max(_STRETCH.findall(letters), key=len, default="").lower()
    if len(longest) < _SHORTEST_WORD or sum(c.isascii() and c.isalpha() for c in longest) < 2:
        return False
    if len(longest) == _SHORTEST_WORD and run[1] == "." and run.string.startswith(".", run.end()):
        return False
    if reading(longest):
        return True
    in_order = list(longest) == sorted(longest)
    mostly_letters = 2 * sum(map(str.isalpha, longest)) > len(longest)
    long = len(longest) >= _SHORTEST_UNLISTED or (longest[0] in "ai" and longest[1:] in ranks())
    return long and mostly_letters and not in_order and bool(_VOWEL.search(longest))


def _breaks(letters: str) -> Iterator[int]:
    """The positions in front of which a space belongs."""
    for stretch in _STRETCH.finditer(letters):
        start = stretch.start()
        if start and letters[start - 1] in ",.!?;:":
            yield start
        if not reading(stretch[0]):
            yield from (start + i for i in word_starts(stretch[0])[1:])
