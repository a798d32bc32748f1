"""Version 1 of what makes two texts one message. Ledgers hold hashes of its output, which must
never change: that would hand the messages that it affects a fresh budget.

The guarantee needs only that it is a fixed function of one text, so an audit can pass over it.
"""

import html
import math
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import compress, islice, pairwise, product
from pathlib import Path

import emoji

from upstander_common.unit.linear import emoji_spans, nfkc

Edit = tuple[int, int, str]


_LONGEST_WORD = 18
# In nats, as a word's cost is. A word that is not listed pays once, and again for each letter.
_UNKNOWN_WORD = 7.0
_UNKNOWN_LETTER = 2.6


@cache
def ranks() -> dict[str, int]:
    """Each word's place, from 1 for the most common."""
    lines = Path(__file__).with_name("v1_words.txt").read_text("ascii").splitlines()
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
            for start in range(max(0, end - _LONGEST_WORD), end)
            if (rank := known.get(letters[start:end].lower()))
        ]
        best.append(min([unknown, *options]))
    starts = [len(letters)]
    while starts[-1]:
        starts.append(best[starts[-1]][1])
    return starts[:0:-1]


_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]+"
    # Lines drawn through or under a letter.
    "|(?<=[ -~])[\u0305\u0332-\u0338]+"
)
# From Hebrew to Mongolian, and in Han, joiners and selectors are part of correct spelling.
_SPELLS_WITH_THEM = re.compile("[\u0590-\u18af\u3400-\u9fff]")


def invisible(text: str) -> Iterator[Edit]:
    for match in _INVISIBLE.finditer(text):
        start, end = match.span()
        if not (start and _SPELLS_WITH_THEM.match(text, start - 1)):
            yield start, end, ""


_STAND_FOR = dict(zip("03456789@$+€", "oeasgtbgaste", strict=True))
_STAND_FOR |= {"1": "il", "!": "il", "|": "li"}
_TOKEN = re.compile(r"!?[\w@$€]+(?:[!|+]+[\w@$€]+)*")
_SUBSTITUTE = re.compile(r"[\d@$€!|+]")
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
    tokens = [(match, reading(match[0])) for match in _TOKEN.finditer(text) if _spelled(match[0])]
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
    if len(token) > _LONGEST or not _SUBSTITUTE.search(token) or _NUMBER.fullmatch(token.lower()):
        return False
    return all(c in _STAND_FOR or (c.isascii() and c.isalpha()) for c in token)


def _is_disguise(match: re.Match[str], word: str | None) -> bool:
    token = match[0].lower()
    if _QUANTITY.fullmatch(token) or not _could_be_disguise(match, word):
        return False
    if not word:
        # Unlike the end of log4j, two hidden vowels or a longer ending are seldom a name.
        wordlike = len(token) > 4 and (token[-2:].isalpha() or len(_SUBSTITUTE.findall(token)) > 1)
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


_LETTER = r"[A-Za-z0-9@$\u00c0-\u058f]"
_PARTED = rf"(?<!\w)(?<!\w[./]){_LETTER}([-._*/|+~,·•]|[.,-] | [-.*/|] ){_LETTER}(?:\1{_LETTER})*"
# Punctuation is spaced out with the rest. The last letter must not be the start of another word.
_SPACED = (
    r"(?<![\w'’])[!-~\u00c0-\u058f](?: [!-~\u00c0-\u058f‘-”…](?![-._*]?[^\W_]|(?<=[Ii])['’]))+"
)
_RUN = re.compile(rf"{_PARTED}(?![^\W_])|{_SPACED}")
_ALPHANUMERIC = re.compile(r"[^\W_]+")
_VOWEL = re.compile("[aeiouy]")
_SHORTEST_WORD = 3
_SHORTEST_UNLISTED = 5
_LONGEST_UNLISTED = 24


def spacing(text: str) -> Iterator[Edit]:
    runs = list(_RUN.finditer(text))
    joined = [run[0][:: len(run[1] or " ") + 1] for run in runs]
    clear = [_is_spaced_out(run, letters) for run, letters in zip(runs, joined, strict=True)]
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


def _is_spaced_out(run: re.Match[str], letters: str) -> bool:
    """Initials, lists, formulas and numbers are written like this too."""
    longest = max(_ALPHANUMERIC.findall(letters), key=len, default="").lower()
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
    for stretch in _ALPHANUMERIC.finditer(letters):
        start = stretch.start()
        if start and letters[start - 1] in ",.!?;:":
            yield start
        if not reading(stretch[0]):
            yield from (start + i for i in word_starts(stretch[0])[1:])


_PASS_FOR = {
    "a": "аАαΑɑᴀᎪ",
    "b": "вВьЬβΒʙᏴ",
    "c": "сСϲϹςᴄᏟ",
    "d": "ԁԀᴅᎠ",
    "e": "еЕёЁєЄҽεΕᴇᎬ",
    "f": "ϝϜғҒꜰ",
    "g": "ԍԌɡɢցᏀ",
    "h": "һҺнНΗհʜᎻ",
    "i": "іІїЇιΙίɩɪӀ",
    "j": "јЈϳͿᴊᎫ",
    "k": "кКκΚᴋᏦ",
    "l": "ӏʟᏞ",
    "m": "мМΜᴍᎷ",
    "n": "пηΝոɴ",
    "o": "оОοΟόσօՕᴏ",
    "p": "рРρΡᴘᏢ",
    "q": "ԛԚզǫ",
    "r": "гʀᏒ",
    "s": "ѕЅꜱՏᏚ",
    "t": "тТτΤᴛᎢ",
    "u": "иυսՍᴜ",
    "v": "ѵѴνᴠᏙ",
    "w": "ԝԜѡωաᴡᎳ",
    "x": "хХχΧ",
    "y": "уУүҮγΥʏ",
    "z": "Ζᴢ",
}
_LATIN = {
    ord(alike): letter.upper() if alike.isupper() else letter
    for letter, alikes in _PASS_FOR.items()
    for alike in alikes
}
_WORD = re.compile(r"[^\W\d_]+")
_LATIN_LETTER = re.compile("[A-Za-z\u0250-\u02af\u1d00-\u1d2b]")
_ALPHABETS = re.compile("[\u0370-\u058f]")


def look_alikes(text: str) -> Iterator[Edit]:
    """A word that mixes scripts gives the disguise away. Russian or Greek has no such word."""
    if text.isascii():
        return
    mixed, whole, foreign, latin = [], [], 0, 0
    for word in _WORD.finditer(text):
        read = word[0].translate(_LATIN)
        if not read.isascii():
            foreign += bool(_ALPHABETS.search(word[0]))
        elif read == word[0]:
            latin += 1
        elif not _LATIN_LETTER.search(word[0]):
            whole.append((word, read))
        else:
            mixed.append((word, read))
    if foreign or len(whole) > 2 * (len(mixed) + latin):
        # In another language, a stray Latin letter is a slip of the keyboard.
        undone = [pair for pair in mixed if pair[1].lower() in ranks()]
    elif mixed:
        undone = mixed + whole
    else:
        undone = [
            pair for pair in whole if latin and len(pair[1]) > 2 and pair[1].lower() in ranks()
        ]
    for word, read in sorted(undone, key=lambda pair: pair[0].start()):
        yield from ((i, i + 1, letter) for i, letter in enumerate(read, word.start()))


_ENTITY = re.compile(r"&(?:amp;){0,3}(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]\w{1,30});")
_NOT_ASCII = re.compile(r"[^\x00-\x7f\u0300-\u036f][\u0300-\u036f]*|[A-Za-z][\u0300-\u036f]+")
_URL = re.compile(r"(?:https?://|\bwww\.)\S+", re.IGNORECASE)
_MENTION = re.compile(r"(?<![\w@])@\w+")
# Roman numerals, hexadecimal numbers and a few abbreviations have their triple letters by right.
_SPELLED_SO = r"(?:ww)?m{0,3}(?:c[md]|d?c{0,3})(?:x[cl]|l?x{0,3})(?:i[xv]|v?i{0,3})|0x[\da-f]+|ieee"
_STRETCH = re.compile(rf"\b(?=\w{{4}})(?:{_SPELLED_SO})(?!\w)|([^\W\d_])\1{{2,}}", re.I)
# Lone surrogates come out of JSON escapes, and no tokeniser accepts them.
_GAP = re.compile(r"[\s\x00-\x1f\x7f\u2800\ud800-\udfff]+")
_SELDOM_DOUBLED = frozenset("ahijkquvwxy")


def identity(text: str) -> str:
    for step in _STEPS:
        parts, done = [], 0
        for start, end, replacement in step(text):
            if replacement != text[start:end]:
                parts += [text[done:start], replacement]
                done = end
        text = "".join(parts) + text[done:]
    return text.casefold()


def _replacing(
    pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]
) -> Callable[[str], Iterator[Edit]]:
    return lambda text: ((*match.span(), replacement(match)) for match in pattern.finditer(text))


def _name_emoji(text: str) -> Iterator[Edit]:
    """A run of one emoji is named once, so that it cannot drown the words around it."""
    if text.isascii():
        return
    previous = ("", -1)
    for start, end in emoji_spans(text):
        name = emoji.demojize(text[start:end], delimiters=(" ", " ")).replace("_", " ")
        yield start, end, "" if previous == (name, start) else name
        previous = (name, end)


def _unstretch(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    text, (start, end) = match.string, match.span()
    if not text[start - 1 : start].isalpha() and not text[end : end + 1].isalpha():
        return match[0][:3]  # A word of its own, such as AAA, is not a stretched letter.
    return match[0][: 1 if match[1].lower() in _SELDOM_DOUBLED else 2]


def _close_gap(match: re.Match[str]) -> str:
    return "" if match.start() == 0 or match.end() == len(match.string) else " "


_STEPS = (
    _replacing(_ENTITY, lambda match: html.unescape(re.sub("^&(amp;)+(?=.)", "&", match[0]))),
    _name_emoji,
    invisible,
    _replacing(_NOT_ASCII, lambda match: nfkc(match[0])),
    spacing,
    look_alikes,
    _replacing(_URL, lambda _: " http "),
    digits,
    _replacing(_MENTION, lambda _: "@user"),
    _replacing(_STRETCH, _unstretch),
    _replacing(_GAP, _close_gap),
)
