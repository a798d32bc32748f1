"""Letters in boxes, circles and brackets, which Unicode's own normalisation leaves alone."""

import re
import unicodedata
from collections.abc import Iterator

import emoji

from upstander_detector.text.edits import Edit

_RUN = re.compile(
    "(?:[\u249c-\u24b5\U0001f110-\U0001f129\U0001f150-\U0001f169\U0001f170-\U0001f189"
    "\U0001f1e6-\U0001f1ff]\ufe0f?)+"
)
_FEWEST = 3


def enclosed(text: str) -> Iterator[Edit]:
    """Flags and blood types are written with the same characters, and stay emoji."""
    runs = list(_RUN.finditer(text))
    letters = [i for run in runs for i in range(*run.span()) if text[i] != "\ufe0f"]
    if len(letters) >= _FEWEST and any(emoji.replace_emoji(run[0]) for run in runs):
        yield from ((i, i + 1, unicodedata.name(text[i])[-1].lower()) for i in letters)
