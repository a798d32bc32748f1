"""What a text can be found by. Both databases index these terms, so that both find the same."""

import re
import unicodedata
from collections.abc import Iterator

# Scripts that put no space between words, and Korean, which joins its particles to them.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0002ffff"
)
_PIECE = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)|[^\x00-\x7f]")
_ACCENTS = re.compile("[\u0300-\u036f]")
_LONGEST = 40


def terms_of(*texts: str) -> list[str]:
    """Words without their case or accents, each emoji, and letters and pairs of unspaced text."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", " ".join(texts)).casefold())
    return list(dict.fromkeys(_terms(unicodedata.normalize("NFC", plain))))


def _terms(text: str) -> Iterator[str]:
    for piece in _PIECE.finditer(text):
        if letters := piece[1]:
            yield from letters
            yield from (letters[i : i + 2] for i in range(len(letters) - 1))
        elif piece[2] or unicodedata.category(piece[0]) == "So":
            yield piece[0][:_LONGEST]
