"""The words that drive each label, over many messages."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from upstander_detector.explain.words import Explanation, term

WORDS = 15


@dataclass(frozen=True)
class Driver:
    """`weight` is the word's mean weight in the `messages` that hold it and got the label."""

    word: str
    messages: int
    weight: float


@dataclass(frozen=True)
class Drivers:
    messages: int
    words: list[Driver]


def drivers(explanations: Iterable[Explanation], labels: Iterable[str]) -> dict[str, Drivers]:
    """Words rank by their mean weight times the root of their number of messages. By the sum,
    common words that weigh little would lead, and by the mean, words that occur once.
    """
    messages = dict.fromkeys(labels, 0)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for explanation in explanations:
        label = explanation.label
        messages[label] += 1
        weights = {term(word.word): word.weight for word in explanation.words}
        counts[label].update(weights.keys())
        for name, weight in weights.items():
            sums[label][name] += weight
    table = {}
    for label, count in messages.items():
        found = [Driver(name, n, sums[label][name] / n) for name, n in counts[label].items()]
        found.sort(key=lambda driver: -driver.weight * driver.messages**0.5)
        table[label] = Drivers(count, [driver for driver in found[:WORDS] if driver.weight > 0])
    return table
