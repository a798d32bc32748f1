"""Text that is stored backwards and shown forwards, and text that is upside down."""

import re
from collections.abc import Iterator
from itertools import groupby

from upstander_detector.text.edits import Normalised
from upstander_detector.text.lexicon import harsh, is_word

_OVERRIDDEN = re.compile("\u202e([^\u202c\u202d\u2069\n]++)")
_TELLING = "ɐɔǝəɟƃᵷɓɥᴉıɾʞꞁʃןɯɹʇʌʍʎ∀ꓯᗺꓭƆꓛᗡꓷƎꓱℲꓞ⅁פꓨſꓩꓘ⋊˥⅂ꓶԀꓒΌꝹᴚꓤ⊥┴ꓕ∩ꓵΛꓥ⅄"
_UPRIGHT = str.maketrans(
    _TELLING + "qpbdunMW¡¿˙‾',",
    "aceefggghiijklllmrtvwyAABBCCDDEEFFGGGJJKKLLLPPQQRRTTTUUVVY" + "bdqpnuWM!?._,'",
)
_TELLS = re.compile(f"[{_TELLING}]")
_TOKEN = re.compile(r"\S+")
# No letter turns into one of these.
_NEVER_TURNED = re.compile("[acefghjkmrtvwyABCDEFGJKLPRTUVY]")
_LETTERS = re.compile("[A-Za-z]{2,}")


def turned(found: Normalised) -> Normalised:
    runs = list(_OVERRIDDEN.finditer(found.text))
    if runs and _is_backwards(" ".join(run[1] for run in runs)):
        found = found.mirrored(run.span(1) for run in runs)
    if not _TELLS.search(found.text):
        return found
    text, spans = found.text, list(_upside_down(found.text))
    letters = (i for start, end in spans for i in range(start, end))
    found = found.edited((i, i + 1, text[i].translate(_UPRIGHT)) for i in letters)
    text = found.text
    return found.mirrored((a, b) for a, b in spans if _sense(text[a:b][::-1]) >= _sense(text[a:b]))


def _is_backwards(text: str) -> bool:
    """A platform that drops the override shows the text as it is stored."""
    shown = text[::-1].lower()
    return 3 * _sense(shown) >= _sense(text) or any(w in harsh() for w in _LETTERS.findall(shown))


def _upside_down(text: str) -> Iterator[tuple[int, int]]:
    """Phonetics, Turkish and Azerbaijani use some of these letters the right way up."""
    for upright, tokens in groupby(
        _TOKEN.finditer(text), lambda t: bool(_NEVER_TURNED.search(t[0]))
    ):
        run = list(tokens)
        start, end = run[0].start(), run[-1].end()
        if not upright and _TELLS.search(text, start, end):
            read = text[start:end].translate(_UPRIGHT)
            sense = max(_sense(read), _sense(read[::-1]))
            if sense > 2 and 2 * sense >= sum(map(str.isalpha, read)):
                yield start, end


def _sense(text: str) -> int:
    return sum(len(word) for word in _LETTERS.findall(text) if is_word(word))
