"""The classic clean-up of a text, as options. It changes only what the members read."""

import re
from collections.abc import Collection, Iterator

from upstander_common.plan.learning import Step

_TOKEN = re.compile(r"[@#]?\w+(?:['’]\w+)*|\S")
_REPEATED = re.compile(r"(.)\1{2,}")
_ABBREVIATIONS = {
    **{"u": "you", "ur": "your", "r": "are", "y": "why", "ya": "you", "yall": "you all"},
    **{"im": "i am", "idk": "i do not know", "imo": "in my opinion", "tbh": "to be honest"},
    **{"bc": "because", "cuz": "because", "coz": "because", "ppl": "people", "rn": "right now"},
    **{"pls": "please", "plz": "please", "thx": "thanks", "btw": "by the way", "b4": "before"},
    **{"omg": "oh my god", "lol": "laughing out loud", "smh": "shaking my head", "gr8": "great"},
    **{"wtf": "what the fuck", "stfu": "shut the fuck up", "gtfo": "get the fuck out"},
    **{"kys": "kill yourself", "af": "as fuck", "gonna": "going to", "wanna": "want to"},
    **{"can't": "can not", "won't": "will not", "ain't": "is not", "it's": "it is"},
}
_ENDINGS = {"n't": "not", "'re": "are", "'ve": "have", "'ll": "will", "'m": "am", "'d": "would"}


def preprocessed(text: str, steps: Collection[Step]) -> str:
    return " ".join(word for _, word in _pieces(text, steps)) if _rewrites(steps) else text


def traced(text: str, steps: Collection[Step]) -> tuple[str, list[tuple[int, int]]]:
    """The preprocessed text, and for each of its characters the span that it came from."""
    if not _rewrites(steps):
        return text, [(i, i + 1) for i in range(len(text))]
    sources = [span for span, word in _pieces(text, steps) for _ in f" {word}"]
    return preprocessed(text, steps), sources[1:]


def _rewrites(steps: Collection[Step]) -> bool:
    return any(step != "language" for step in steps)


def _pieces(text: str, steps: Collection[Step]) -> Iterator[tuple[tuple[int, int], str]]:
    """Each word that is left, with the span of `text` that it came from."""
    for match in _TOKEN.finditer(text):
        words = [match[0].lower().replace("’", "'")]
        if "abbreviations" in steps:
            words = _expanded(words[0]).split()
        if "letters" in steps:
            letters = (re.sub("[^a-z]", "", w) for w in words if w[0] != "@" and w != "http")
            words = [_REPEATED.sub(r"\1\1", word) for word in letters if len(word) > 1]
        if "stop_words" in steps:
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            words = [word for word in words if word not in ENGLISH_STOP_WORDS]
        if "lemmas" in steps:
            from simplemma import lemmatize

            words = [lemmatize(word, "en").lower() for word in words]
        yield from ((match.span(), word) for word in words)


def _expanded(word: str) -> str:
    if word in _ABBREVIATIONS:
        return _ABBREVIATIONS[word]
    ending = next((ending for ending in _ENDINGS if word.endswith(ending)), None)
    return f"{word.removesuffix(ending)} {_ENDINGS[ending]}" if ending else word
