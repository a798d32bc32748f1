"""Labels and attributes: how they are spelled, and what a site's own label stands for."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

SOSNET = ("age", "ethnicity", "gender", "not_cyberbullying", "religion")
ATTRIBUTES = (
    *("toxicity", "severe_toxicity", "insult", "threat"),
    *("identity_attack", "profanity", "sexual", "self_harm", "at_risk"),
)

_HARMLESS = re.compile(r"(not|non)[_-].+|none|normal|neither|0")
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0+")


def canonical(label: str) -> str:
    """One spelling for `Not Cyberbullying` and `not_cyberbullying`, or `1.0` and `1`."""
    label = "_".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
    number = _WHOLE_NUMBER.fullmatch(label)
    return number[1] if number else label


def usually_harmless(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(label for label in labels if _HARMLESS.fullmatch(label))


@dataclass(frozen=True)
class Meaning:
    """The message has at least one of `labels`, and `answers` are by attribute."""

    labels: frozenset[str]
    answers: Mapping[str, bool]

    @classmethod
    def of(cls, words: Iterable[str], labels: Sequence[str], harmless: Sequence[str]) -> "Meaning":
        """A word is a label, `harmful`, `harmless`, or an answer such as `threat=yes`. Words that
        name no label say nothing of the labels.
        """
        sets = {"harmful": set(labels) - set(harmless), "harmless": set(harmless)}
        sets |= {label: {label} for label in labels}
        found, answers = set[str](), dict[str, bool]()
        for word in words:
            attribute, _, answer = word.partition("=")
            if sets.get(word):
                found |= sets[word]
            elif attribute in ATTRIBUTES and answer in ("yes", "no"):
                answers[attribute] = answers.get(attribute, False) or answer == "yes"
            else:
                raise ValueError(
                    f"model.meanings: {word!r:.60} is not one of the labels, harmful, harmless, or "
                    f"an answer such as threat=yes. The attributes are {', '.join(ATTRIBUTES)}."
                )
        return cls(frozenset(found or labels), answers)
