"""The one normaliser for training and prediction, with a map back to the original text."""

import html
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import emoji

from upstander_detector.text.disguises.digits import digits
from upstander_detector.text.disguises.enclosed import enclosed
from upstander_detector.text.disguises.invisible import invisible
from upstander_detector.text.disguises.joined import joined
from upstander_detector.text.disguises.look_alikes import look_alikes
from upstander_detector.text.disguises.spacing import spacing
from upstander_detector.text.edits import Edit, replacing
from upstander_detector.text.edits import Normalised as Normalised

_ENTITY = re.compile(r"&(?:amp;){0,3}(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]\w{1,30});")
# Putting marks in order takes quadratic time, and no writing piles more of them on a letter.
_NOT_ASCII = re.compile(
    r"[^\x00-\x7f\u0300-\u036f][\u0300-\u036f]{0,30}|[A-Za-z][\u0300-\u036f]{1,30}"
)
_URL = re.compile(r"(?:https?://|\bwww\.)\S+", re.IGNORECASE)
_MENTION = re.compile(r"(?<![\w@])@\w+")
# Roman numerals, hexadecimal numbers and a few abbreviations have their triple letters by right.
_SPELLED_SO = r"(?:ww)?m{0,3}(?:c[md]|d?c{0,3})(?:x[cl]|l?x{0,3})(?:i[xv]|v?i{0,3})|0x[\da-f]+|ieee"
_STRETCH = re.compile(rf"\b(?=\w{{4}})(?:{_SPELLED_SO})(?!\w)|([^\W\d_])\1{{2,}}", re.I)
# Lone surrogates come out of JSON escapes, and no tokeniser accepts them.
_GAP = re.compile(r"[\s\x00-\x1f\x7f\u2800\ud800-\udfff]+")
_SELDOM_DOUBLED = frozenset("ahijkquvwxy")
# No emoji has so many parts, and the library's time grows with the square of a chain's length.
_CHAIN = re.compile("(?:\u200d[^\u200d]{0,8}){16}")
# A name is many times as long as its emoji, and a model pays for every word of it.
_ALWAYS_NAMED, _MOST_NAMED = 50, 150
# So is what a few signs stand for: one Arabic ligature is 18 characters.
_LONGEST_SIGN = 4


def normalise(text: str) -> Normalised:
    """Undo entities, disguises and stretched letters, name emoji, and mask URLs and mentions."""
    return Normalised.unchanged(text).after(CHARACTERS + WORDS)


def identity(normalised: str) -> str:
    """What two normalised texts share when they are the same message."""
    return normalised.casefold()


def _name_emoji(text: str) -> Iterator[Edit]:
    """A run of one emoji is named once, so that it cannot drown the words around it."""
    if text.isascii():
        return
    previous, names = ("", -1), list[str]()
    for start, end in _emoji(text):
        name = emoji.demojize(text[start:end], delimiters=(" ", " ")).replace("_", " ")
        wanted = len(names) < _ALWAYS_NAMED or (len(names) < _MOST_NAMED and name not in names)
        if previous == (name, start):
            yield start, end, ""
        elif previous[0] == name and _stands_for_a_space(text, start, end):
            yield start, end, " "
        else:
            names += [name] * wanted
            yield start, end, name if wanted else " "
        previous = (name, end)


def _usual_forms(text: str) -> Iterator[Edit]:
    """Unicode's NFKC, except that only so many signs are spelt out as whole words."""
    spelt = 0
    for match in _NOT_ASCII.finditer(text):
        usual = unicodedata.normalize("NFKC", match[0])
        spelt += (long := len(usual) > _LONGEST_SIGN * len(match[0]))
        yield *match.span(), " " if long and spelt > _ALWAYS_NAMED else usual


def _stands_for_a_space(text: str, start: int, end: int) -> bool:
    return not text[start - 1].isspace() and text[end : end + 1].isalnum()


def _emoji(text: str) -> Iterator[tuple[int, int]]:
    for start, end in pairwise([0, *(chain.end() for chain in _CHAIN.finditer(text)), len(text)]):
        for found in emoji.emoji_list(text[start:end]):
            yield start + found["match_start"], start + found["match_end"]


def _unstretch(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    text, (start, end) = match.string, match.span()
    if not text[start - 1 : start].isalpha() and not text[end : end + 1].isalpha():
        return match[0][:3]  # A word of its own, such as AAA, is not a stretched letter.
    return match[0][: 1 if match[1].lower() in _SELDOM_DOUBLED else 2]


def _close_gap(match: re.Match[str]) -> str:
    return "" if match.start() == 0 or match.end() == len(match.string) else " "


CHARACTERS = (
    replacing(_ENTITY, lambda match: html.unescape(re.sub("^&(amp;)+(?=.)", "&", match[0]))),
    enclosed,
    _name_emoji,
    invisible,
    _usual_forms,
    spacing,
    look_alikes,
)
WORDS = (
    replacing(_URL, " http "),
    digits,
    replacing(_MENTION, "@user"),
    replacing(_STRETCH, _unstretch),
    replacing(_GAP, _close_gap),
    joined,
)
