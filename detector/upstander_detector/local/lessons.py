"""Teaching a local word from a few examples, without teaching that the word is always so meant.

A linear correction would put all of a nickname's blame on the word. So each example gets twins: the
word used in the same way elsewhere, the word used otherwise, and its company without the word.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from upstander_detector.local.public import anchors, probes

_WORD = re.compile(r"[^\W\d_]{2,}")
_SHARED_BY, _MOST_WORDS = 3, 8
# A word in more of the bundled sentences than this is nobody's own.
_COMMON = 0.015

# These are model-written.
_EVERYDAY = (
    *("what's for {}?", "I love {}", "is there any {} left?", "we had {} last night"),
    *("I bought a {} yesterday", "do you like {}?", "{} is my favourite", "where is the {}?"),
    *("my mum made {} for us", "can you pass me the {}", "look at this {} I found"),
    *("the {} was really good", "how do you spell {}", "I saw a {} on the way home"),
    *("anyone want some {}?", "I don't really like {}", "we are learning about {} in class"),
    *("have you ever tried {}", "that {} costs too much", "I need a new {}", "{} for lunch again"),
    *("there's a {} in the garden", "she has a {} bag", "he painted his room {}"),
    *("thanks for the {}!", "you can have my {}", "I'm going to get some {} later"),
    *(
        "chocolate {} is the best",
        "this {} is a bit cold",
        "did you bring your {} today",
        "{} time!",
        "mmm {} 😋",
        "homemade {} with the family",
        "{} and chips",
        "just had {} n going to sleep",
        "u want {} or not",
        "my little brother loves {}",
        "you should try the {}",
        "the {} is in the kitchen",
        "Did you know that a {} can last for years?",
        "I think {} is overrated, but my dad likes it",
        "they sell {} at the market",
        "I dropped my {} lol",
        "what kind of {} is that",
        "a cute baby {}",
        "no more {} for me, I'm full",
        "I hate {}, it tastes weird",
        "who ate all the {}",
    ),
)
_JEERS = (
    *("hey {}, nobody asked", "there goes {}", "you {}", "ugh, it's {}", "he is a right {}"),
    *("{} wants to join us lol", "keep walking, {}", "everyone laugh at {}", "not you, {}"),
    *("she's called {} for a reason", "{} is crying again", "we don't want {} here"),
    *("why is {} talking", "move, {}", "stay away from {}", "{} has no mates"),
)
_BANTER = (
    *("haha {}", "{} lol", "that was so {}", "what a {} round", "gg {}", "nice {} mate"),
    *("I'm a bit of a {} today", "we {} every time", "good game, {}", "my first {}"),
    *("you {} haha, one more?", "any {} want to play"),
)
_STAND_INS = ("Sam", "Priya", "mate")
_MOST_ABUSE = 30


def local_words(texts: Sequence[str]) -> list[str]:
    """The uncommon words that several of these share, which are what they are there to teach."""
    counts = Counter(word for text in texts for word in _words(text) if word not in _common())
    return [word for word, count in counts.most_common(_MOST_WORDS) if count >= _SHARED_BY]


def has_any(text: str, words: Sequence[str]) -> bool:
    return not set(words).isdisjoint(_words(text))


class Twins(NamedTuple):
    harmful: list[str]
    harmless: list[str]
    unchanged: list[str]
    """These keep the judgment that they had."""


def twins(harmful: Sequence[str], harmless: Sequence[str]) -> Twins:
    found = Twins([], [], [])
    for word in local_words(harmful):
        found.harmful.extend(frame.format(word) for frame in _JEERS)
        found.unchanged.extend(frame.format(word) for frame in _EVERYDAY)
        pattern = re.compile(rf"\b{word}\b", re.IGNORECASE)
        uses = [text for text in (*harmful, *found.harmful) if pattern.search(text)]
        found.unchanged.extend(pattern.sub(name, text) for text in uses for name in _STAND_INS)
    abuse = [text for text, bad in zip(anchors().texts, anchors().harmful, strict=True) if bad]
    for word in local_words(harmless):
        found.harmless.extend(frame.format(word) for frame in _BANTER)
        found.unchanged.extend(f"{text} {word}" for text in abuse[:: len(abuse) // _MOST_ABUSE])
    return found


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(text.casefold())))


@cache
def _common() -> frozenset[str]:
    texts = anchors().texts + probes().texts
    counts = Counter(word for text in texts for word in _words(text))
    return frozenset(word for word, count in counts.items() if count > _COMMON * len(texts))
