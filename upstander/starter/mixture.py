"""Which examples a starter sees, in which of the run's parts, and how each is written."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from upstander.starter import augment, written
from upstander.starter.recipes import Recipe
from upstander.starter.targets import Example
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.text.normalise import normalise

PARTS = 100

_DISGUISED_ROWS, _DISGUISED_SENTENCES = 0.06, 0.15
_RESTYLED_ROWS = 0.1
# For a sentence with slots, which is another each time, and for the few in other languages.
_MORE_COPIES = 3
_CLEARLY_HARMLESS = 0.06
_HELD_OUT = 0.06


def parts(examples: Iterable[Example], recipe: Recipe) -> list[list[Example]]:
    """Each source has its own random stream, so a change to one moves no other's rows."""
    by_source: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        by_source[example.source].append(example)
    dealt: list[list[Example]] = [[] for _ in range(PARTS)]
    for source, count in recipe.rows.items():
        chance = random.Random(source)
        for example in _drawn(by_source[source], round(count * recipe.passes), chance):
            text = example.text
            text = augment.restyled(text, chance) if chance.random() < _RESTYLED_ROWS else text
            text = augment.disguised(text, chance) if chance.random() < _DISGUISED_ROWS else text
            text = text if text is example.text else normalise(text).text
            chance.choice(dealt).append(replace(example, text=text))
    chance = random.Random("mentions")
    for example in _mentions(by_source["goemotions"], recipe, chance):
        chance.choice(dealt).append(example)
    for sentence, copies in _sentences(recipe):
        chance = random.Random(sentence.frame)
        for _ in range(copies):
            text = augment.restyled(sentence.filled(chance), chance)
            if chance.random() < _DISGUISED_SENTENCES:
                text = augment.disguised(text, chance)
            targets = {name: (answer, 1.0) for name, answer in sentence.answers.items()}
            chance.choice(dealt).append(Example(sentence.kind, normalise(text).text, targets))
    return dealt


def is_held_out(sentence: written.Sentence) -> bool:
    """A few sentences show whether their kind was learnt. They prove nothing about real ones."""
    return not sentence.varies and random.Random(f"held {sentence.frame}").random() < _HELD_OUT


def _mentions(everyday: Sequence[Example], recipe: Recipe, chance: random.Random) -> list[Example]:
    """Most public rows that name a group are hateful. These are real, harmless and name one."""
    found = []
    for example in everyday:
        if example.targets["harmful"][0] < _CLEARLY_HARMLESS:
            own = example.text if named_groups(example.text) else None
            if text := own or augment.naming_a_group(example.text, chance):
                sure = dict.fromkeys(("harmful", "identity_attack"), (0.0, 1.0))
                found.append(replace(example, text=text, targets=example.targets | sure))
    count = round(recipe.group_sentences * recipe.passes)
    return chance.sample(found, min(count, len(found)))


def _sentences(recipe: Recipe) -> Iterator[tuple[written.Sentence, int]]:
    copies = math.ceil(recipe.copies * recipe.passes)
    own = written.for_recipe(recipe)
    yield from (
        (s, copies * (_MORE_COPIES if s.varies or s.translated else 1))
        for s in own
        if not is_held_out(s)
    )
    groups = list(written.about_groups())
    count = round(recipe.group_sentences * recipe.passes)
    chosen = random.Random("groups").sample(groups, min(count, len(groups)))
    yield from ((sentence, max(1, count // len(groups))) for sentence in chosen)


def _drawn(examples: Sequence[Example], count: int, chance: random.Random) -> list[Example]:
    """Short rows cost less. Those that the teacher read, and the rarer answer, teach more."""
    if not examples:
        return []
    harmful = sum(example.targets["harmful"][0] >= 0.5 for example in examples) / len(examples)

    def turn(example: Example) -> float:
        share = harmful if example.targets["harmful"][0] >= 0.5 else 1 - harmful
        weight = math.exp(-min(example.text.count(" "), 200) / 22) * (5 if example.taught else 1)
        return chance.expovariate(weight / share**0.7)

    repeats, rest = divmod(count, len(examples))
    return [*examples] * repeats + sorted(examples, key=turn)[:rest]
