"""The one normaliser for training and prediction, with a map back to the original text."""

import html
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import emoji

from upstander_detector.text.disguises.digits import SUBSTITUTE, digits
from upstander_detector.text.disguises.enclosed import enclosed
from upstander_detector.text.disguises.invisible import invisible
from upstander_detector.text.disguises.joined import joined
from upstander_detector.text.disguises.look_alikes import look_alikes
from upstander_detector.text.disguises.spacing import MAY_BE_SPACED, spacing
from upstander_detector.text.edits import Edit, beyond_ascii, only_if, replacing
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
_EMOJI_PARTS = frozenset("".join(emoji.EMOJI_DATA)) - frozenset("#*0123456789")
# No emoji has so many parts, and the library's time grows with the square of a chain's length.
_CHAIN = re.compile("(?:\u200d[^\u200d]{0,8}){16}")
# A name is many times as long as its emoji, and a model pays for every word of it.
_ALWAYS_NAMED, _MOST_NAMED = 50, 150
# So is what a few signs stand for: one Arabic ligature is 18 characters.
_LONGEST_SIGN = 4


def normalise(text: str) -> Normalised:
    """Undo entities, disguises and stretched letters, name emoji, and mask URLs and mentions."""
    return Normalised.unchanged(text).after(STEPS)


def identity(normalised: str) -> str:
    """What two normalised texts share when they are the same message."""
    return normalised.casefold()


def _name_emoji(text: str) -> Iterator[Edit]:
    """A run of one emoji is named once, so that it cannot drown the words around it."""
    if _EMOJI_PARTS.isdisjoint(text):
        return
    previous, names = ("", -1), list[str]()
    for start, end in _emoji(text):
        name = _name(text[start:end])
        wanted = len(names) < _ALWAYS_NAMED or (len(names) < _MOST_NAMED and name not in names)
        if previous == (name, start):
            yield start, end, ""
        elif previous[0] == name and _stands_for_a_space(text, start, end):
            yield start, end, " "
        else:
            names += [name] * wanted
            yield start, end, name if wanted else " "
        previous = (name, end)


@lru_cache(4096)
def _name(sign: str) -> str:
    return emoji.demojize(sign, delimiters=(" ", " ")).replace("_", " ")


def _unescaped(entity: re.Match[str]) -> str:
    return html.unescape(re.sub("^&(amp;)+(?=.)", "&", entity[0]))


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


def _has_gaps(text: str) -> bool:
    return not text.isprintable() or "  " in f" {text} " or "\u2800" in text


def may_have_a_link(text: str) -> bool:
    return "://" in text or "www." in text.lower()


ENTITIES = only_if(lambda text: "&" in text, replacing(_ENTITY, _unescaped))
CHARACTERS = (
    *map(beyond_ascii, (enclosed, _name_emoji, invisible, _usual_forms)),
    only_if(MAY_BE_SPACED.search, spacing),
    beyond_ascii(look_alikes),
)
WORDS = (
    only_if(may_have_a_link, replacing(_URL, " http ")),
    only_if(SUBSTITUTE.search, digits),
    only_if(lambda text: "@" in text, replacing(_MENTION, "@user")),
    only_if(re.compile(r"(?i)(.)\1\1").search, replacing(_STRETCH, _unstretch)),
    only_if(_has_gaps, replacing(_GAP, _close_gap)),
    joined,
)
STEPS = (ENTITIES, *CHARACTERS, *WORDS)
