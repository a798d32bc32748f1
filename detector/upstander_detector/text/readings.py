"""The ways to read a message. A model is trained on one of them, and is stored with its number."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from upstander_detector.text.disguises.interrupted import MAY_BE_INTERRUPTED, interrupted
from upstander_detector.text.disguises.names import names
from upstander_detector.text.disguises.turned import turned
from upstander_detector.text.edits import Normalised, beyond_ascii, only_if, replacing
from upstander_detector.text.garbled import garbled, latin1
from upstander_detector.text.markup.markdown import (
    COLOURS,
    EMPHASIS,
    LINE_MARKS,
    LINKS,
    TYPED_COLOURS,
)
from upstander_detector.text.markup.quotations import quotations
from upstander_detector.text.markup.short_codes import short_codes
from upstander_detector.text.markup.tags import BACKWARDS, UNSEEN, tags
from upstander_detector.text.normalise import CHARACTERS, ENTITIES, STEPS, WORDS, may_have_a_link
from upstander_detector.text.readable import CHAT, traced

Reading = Literal[1, 2]

_NOTHING = Normalised.unchanged("")
_MAY_BE_MARKUP = re.compile(r"[<>\[&*_~|`^§\x00-\x08\x0e-\x1f]|# |:[\w+-]++:")
_MARKUP = (
    COLOURS,
    TYPED_COLOURS,
    LINE_MARKS,
    *CHAT,
    *LINKS,
    UNSEEN,
    BACKWARDS,
    tags,
    *EMPHASIS,
    short_codes,
    ENTITIES,
)
_NAMES = only_if(lambda text: "@" in text or "#" in text or may_have_a_link(text), names)
_PLAIN = (only_if(MAY_BE_INTERRUPTED.search, interrupted), *CHARACTERS, _NAMES, *WORDS)
_REPAIRS = (beyond_ascii(latin1), beyond_ascii(garbled))
_SAYS_SOMETHING = re.compile(r"(?<![@\w])\w")
_SKIN_TONES = replacing("[\U0001f3fb-\U0001f3ff]", "")


@dataclass(frozen=True)
class Message:
    """The author's own words, and what they quote. Both map back to the text as it was given."""

    own: Normalised
    quoted: Normalised


def read(text: str, reading: Reading) -> Message:
    """Reading 1 undoes some markup, and knows no quotations. Reading 2 is what a reader saw.

    A message that adds no word to its quotation has all of it as its own words.
    """
    if reading == 1:
        return Message(traced(text).after(STEPS), _NOTHING)
    whole = Normalised.unchanged(text).after(_REPAIRS)
    if not (spans := quotations(whole.text)):
        return Message(_seen(whole), _NOTHING)
    edges = [0, *(edge for span in spans for edge in span), len(whole.text)]
    between = [(start, end) for start, end in list(pairwise(edges))[::2] if start < end]
    own, quoted = (_seen(whole.edited((*s, "\n") for s in cut)) for cut in (spans, between))
    return (
        Message(own, quoted)
        if _SAYS_SOMETHING.search(own.text)
        else Message(_seen(whole), _NOTHING)
    )


def _seen(found: Normalised) -> Normalised:
    if _MAY_BE_MARKUP.search(found.text):
        found = found.after(_MARKUP)
    if not found.text.isascii():
        found = turned(found).after((_SKIN_TONES,))
    return found.after(_PLAIN)
