"""Digits and symbols for letters."""

import re
from collections.abc import Iterator
from itertools import islice, product

from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import ranks

_STAND_FOR = dict(zip("03456789@$+€", "oeasgtbgaste", strict=True))
_STAND_FOR |= {"1": "il", "!": "il", "|": "li"}
_TOKEN = re.compile(r"!?[\w@$€]+(?:[!|+]+[\w@$€]+)*")
SUBSTITUTE = re.compile(r"[\d@$€!|+]")
_NUMBER = re.compile(r"[\d$€!|+]*\d[$€]?|[$€]+|@\d*|[$€]?\d+0[kms]")
_QUANTITY = re.compile(
    r"[$€]?\d+(?:st|nd|rd|th|[ap]m|[kmgt]b|[kcm]m|[km]g|ml|ft|lbs?|oz|hrs?|mins?|yo|[bdghkmpsx])"
)
# A word with a number on one side or between two, as in mp3, 50years and pray4life.
_PARTS = re.compile(r"[a-z]+\d+|\d+([a-z]{3,})|([a-z]{3,})[4!]([a-z]{3,})")
_VOWELS_HIDDEN = re.compile(r"[a-z]*(?:(?<=[^\daeiou])(?:[0134]|00|33)[^\W\daeiou][a-z]*)+")
_LONGEST = 30
_MOST_READINGS = 32
_COMMON = 1000


def digits(text: str) -> Iterator[Edit]:
    """A number stays a number, even where it could spell a word."""
    mixed = (match for match in _TOKEN.finditer(text) if not match[0].isalpha())
    tokens = [(match, reading(match[0])) for match in mixed if _spelled(match[0])]
    if not any(_is_disguise(match, word) for match, word in tokens):
        return
    for match, word in tokens:
        if _could_be_disguise(match, word):
            read = word or next(_readings(match[0]))
            read = read.upper() if match[0].isupper() else read
            for i, (old, new) in enumerate(zip(match[0], read, strict=True), match.start()):
                if old in _STAND_FOR:
                    yield i, i + 1, new


def reading(token: str) -> str | None:
    """The most common listed word that a token could spell."""
    if len(token) > _LONGEST or _NUMBER.fullmatch(token.lower()):
        return None
    listed = (word for word in _readings(token) if word in ranks())
    return min(listed, key=ranks().__getitem__, default=None)


def _readings(token: str) -> Iterator[str]:
    choices = (_STAND_FOR.get(character, character) for character in token.lower())
    return map("".join, islice(product(*choices), _MOST_READINGS))


def _spelled(token: str) -> bool:
    if len(token) > _LONGEST or not SUBSTITUTE.search(token) or _NUMBER.fullmatch(token.lower()):
        return False
    return all(c in _STAND_FOR or (c.isascii() and c.isalpha()) for c in token)


def _is_disguise(match: re.Match[str], word: str | None) -> bool:
    token = match[0].lower()
    if _QUANTITY.fullmatch(token) or not _could_be_disguise(match, word):
        return False
    if not word:
        # Unlike the end of log4j, two hidden vowels or a longer ending are seldom a name.
        wordlike = len(token) > 4 and (token[-2:].isalpha() or len(SUBSTITUTE.findall(token)) > 1)
        return wordlike and bool(_VOWELS_HIDDEN.fullmatch(token))
    if token[0] in "@!" and token[1:] in ranks():
        return False
    return len(token) > 3 or (len(token) == 3 and ranks()[word] <= _COMMON)


def _could_be_disguise(match: re.Match[str], word: str | None) -> bool:
    token = match[0].lower()
    if _QUANTITY.fullmatch(token):
        return word is not None and ranks()[word] <= _COMMON
    if word:
        return True
    parts = _PARTS.fullmatch(token)
    if parts and all(part in ranks() for part in parts.groups() if part):
        return False
    text, (start, end) = match.string, match.span()
    before, after = text[start - 1 : start], text[end : end + 2]
    is_address = "@" in token and after[:1] == "." and after[1:].isalpha()
    return not (token[0] in "@!" or before in ("#", "/") or is_address)
