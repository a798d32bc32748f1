"""The harmless messages on which a starter wrongly fires. The next one trains on them."""

from collections.abc import Sequence

from upstander.starter.corpora import EVERYDAY
from upstander.starter.targets import DANGERS, Example, Opinion

_UNLABELLED = (*EVERYDAY, "words")
# In the others, what looks like a mistake about harm is too often a mistake in the label.
SOURCES = (*_UNLABELLED, "civil_sentences")

# The worst of them are seen more than once.
_SHARES = (0.04, 0.16, 0.8)


def mistakes(examples: Sequence[Example], opinions: Sequence[Opinion], count: int) -> list[Example]:
    """About `count`, shared evenly between harm and each danger that the starter scores."""
    outputs = [name for name in ("harmful", *DANGERS) if opinions and name in opinions[0]]
    found = []
    for name in outputs:
        errors = [
            (opinion[name] - 2 * example.value(name), example)
            for example, opinion in zip(examples, opinions, strict=True)
            if name in example.targets and (name in DANGERS or example.source in _UNLABELLED)
        ]
        errors.sort(key=lambda pair: -pair[0])
        for share in _SHARES:
            found += [example for _, example in errors[: round(share * count / len(outputs))]]
    return found
