"""Characters that take no room, put inside a word."""

import re
from collections.abc import Iterator

from upstander_detector.text.edits import Edit

_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]+"
    # Lines drawn through or under a letter.
    "|(?<=[ -~])[\u0305\u0332-\u0338]+"
    # No writing piles more marks on a letter, and putting them in order takes quadratic time.
    "|(?<=[\u0300-\u036f]{30})[\u0300-\u036f]+"
)
# From Hebrew to Mongolian, and in Han, joiners and selectors are part of correct spelling.
_SPELLS_WITH_THEM = re.compile("[\u0590-\u18af\u3400-\u9fff]")


def invisible(text: str) -> Iterator[Edit]:
    for match in _INVISIBLE.finditer(text):
        start, end = match.span()
        if not (start and _SPELLS_WITH_THEM.match(text, start - 1)):
            yield start, end, ""
