"""UTF-8 that was taken for a code page and saved again, such as "cafÃ©" and "itâ€™s"."""

import re
from collections.abc import Iterator
from contextlib import suppress

from upstander_detector.text.edits import Edit, Normalised

# A first byte of UTF-8 as a Western code page shows it, and another sign beyond ASCII after it.
_SUSPECT = re.compile(r"(?<![^ \n])[^ \n]{0,99}?[\xc2-\xf4][\x80-\xbf\u0152-\u2122][^ \n]{0,999}+")


def from_latin1(text: str) -> str:
    """As Meta's exports spell all text. Ledgers depend on this, so no library's guess enters it."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def latin1(text: str) -> Iterator[Edit]:
    if not text.isascii() and (decoded := from_latin1(text)) != text:
        end = 0
        for character in decoded:
            start, end = end, end + len(character.encode())
            yield start, end, character


def garbled(text: str) -> Iterator[Edit]:
    """Word by word, so that each keeps its place."""
    for word in () if text.isascii() else _SUSPECT.finditer(text):
        from ftfy import fix_encoding

        yield *word.span(), fix_encoding(word[0])


def repaired(text: str) -> str:
    return text if text.isascii() else Normalised.unchanged(text).after((latin1, garbled)).text
