"""Whether a message is in one of a model's languages. It is, until shown otherwise."""

import math
import re
import threading
from collections.abc import Sequence
from functools import cache

import emoji
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from upstander_detector.text.lexicon import ranks
from upstander_detector.text.normalise import normalise

# Slang reads as Nigerian Pidgin, and a run of abbreviations as "no language".
_LIKE_ENGLISH = ("pcm", "zxx")
_ENOUGH_CHARACTERS = 2000
_FEWEST_WORDS = 3
# How far another language must lead, in log odds: outright, and for the root of the length.
_LEAD = 9.0
_LEAD_FOR_LENGTH = 2.4
# The identifier takes half a second to load, and is not asked about a text of mostly common words.
_COMMON, _MOSTLY = 3000, 0.7

_NOT_PROSE = re.compile(r"(?=[@#RhaloHALO])(?:[@#]\w+|\b(?:http|RT|(?i:[ha]{4,}|[lo]{4,}))\b)")
_NAME = re.compile(r"(?<=\s)[A-Z][^\WA-Z]+|^[A-Z][^\WA-Z]+(?=\s+[A-Z]|\W*$)")
_WORD = re.compile(r"[^\s\d!-&(-@\[-`{-~]+")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-\u024f\u1e00-\u1eff]{2}")

_loading = threading.Lock()


def in_language(text: str) -> bool:
    """Whether a message as it was given may be English."""
    prose = text[:_ENOUGH_CHARACTERS]
    if not prose.isascii():
        prose = emoji.replace_emoji(prose, " ")
    return reads_as(normalise(prose).text, ("en",))


def reads_as(normalised: str, languages: Sequence[str]) -> bool:
    """False only on clear evidence, of which names, tags and links give none."""
    prose = _NOT_PROSE.sub(" ", normalised[:_ENOUGH_CHARACTERS])
    # What looks like a name may be a word of a headline, so either reading will do.
    known = (*languages, *_LIKE_ENGLISH)
    return _may_be(known, prose) or _may_be(known, _NAME.sub(" ", prose))


def _may_be(languages: Sequence[str], prose: str) -> bool:
    words = dict.fromkeys(_WORD.findall(prose.lower()))
    prose = " ".join(words)
    if len(words) < _FEWEST_WORDS and not _OTHER_SCRIPT.search(prose):
        return True
    common = sum(map(len, _common().intersection(words)))
    if "en" in languages and prose.isascii() and common >= _MOSTLY * sum(map(len, words)):
        return True
    with _loading:
        identifier = _identifier()
    if identifier.classify(prose)[0] in languages:
        return True
    scores: dict[str, float] = dict(identifier.rank(prose))
    lead = max(scores.values()) - max(scores.get(code, -math.inf) for code in languages)
    return lead < max(_LEAD, _LEAD_FOR_LENGTH * math.sqrt(len(prose.encode())))


@cache
def _common() -> frozenset[str]:
    return frozenset(word for word, rank in ranks().items() if len(word) > 1 and rank < _COMMON)


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE)
