"""Which examples a starter sees, in which of the run's parts, and how each is written."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from upstander.starter import augment, written
from upstander.starter.joining import joined
from upstander.starter.pool import Pool
from upstander.starter.recipes import Recipe
from upstander.starter.targets import Example
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.text.readings import read

PARTS = 25
READING: Final = 2

_DISGUISED_ROWS, _DISGUISED_SENTENCES = 0.04, 0.08
_RESTYLED_ROWS = 0.1
# For each slot, which makes a sentence another each time, and for the few in other languages.
_MORE_COPIES, _MOST_SLOTS = 2, 3
_CLEARLY_HARMLESS = 0.06
_HELD_OUT = 0.06


def drawn(pool: Pool, recipe: Recipe) -> list[Example]:
    """Each source has its own random stream, so a change to one moves no other's rows."""
    return [
        example
        for source, count in recipe.rows.items()
        for example in _weighted(pool[source], recipe.count(count), recipe.chance(source))
    ]


def added(pool: Pool, recipe: Recipe) -> list[Example]:
    """Public rows of the kinds that are too rare: threats, and harmless mentions of a group."""
    threats = [e for each in pool.values() for e in each if e.value("threat") >= 0.5]
    found = _weighted(threats, recipe.count(recipe.threats), recipe.chance("threats"))
    return found + _mentions(pool["goemotions"], recipe)


def parts(examples: Sequence[Example], recipe: Recipe) -> list[list[Example]]:
    """With the model-written sentences and the joined texts, as the starter will read them."""
    chance, dealt = recipe.chance("parts"), [list[Example]() for _ in range(PARTS)]
    for example in examples:
        chance.choice(dealt).append(_varied(example, _RESTYLED_ROWS, _DISGUISED_ROWS, chance))
    for sentence, copies in _sentences(recipe):
        targets = {name: (answer, 1.0) for name, answer in sentence.answers.items()}
        for _ in range(copies):
            example = Example(sentence.kind, sentence.filled(chance), targets)
            chance.choice(dealt).append(_varied(example, 0.9, _DISGUISED_SENTENCES, chance))
    for part in dealt:
        part.extend(list(joined(part, recipe.count(recipe.joined) // PARTS, chance)))
    return dealt


def is_held_out(sentence: written.Sentence) -> bool:
    """A few sentences show whether their kind was learnt. They prove nothing about real ones."""
    long = sentence.frame.count(" ") > 1
    chosen = random.Random(f"held {sentence.frame}").random() < _HELD_OUT
    return chosen and long and not sentence.slots


def _varied(example: Example, restyled: float, disguised: float, chance: random.Random) -> Example:
    text = example.text
    text = augment.restyled(text, chance) if chance.random() < restyled else text
    text = augment.disguised(text, chance) if chance.random() < disguised else text
    return replace(example, text=read(text, READING).own.text)


def _mentions(everyday: Sequence[Example], recipe: Recipe) -> list[Example]:
    """Most public rows that name a group are hateful. These are real, harmless and name one."""
    found, chance = [], recipe.chance("mentions")
    for example in everyday:
        if example.value("harmful") < _CLEARLY_HARMLESS:
            own = example.text if named_groups(example.text) else None
            if text := own or augment.naming_a_group(example.text, chance):
                sure = dict.fromkeys(("harmful", "identity_attack"), (0.0, 1.0))
                found.append(replace(example, text=text, targets=example.targets | sure))
    return chance.sample(found, min(recipe.count(recipe.group_sentences), len(found)))


def _sentences(recipe: Recipe) -> Iterator[tuple[written.Sentence, int]]:
    chance = recipe.chance("sentences")
    for sentence in written.for_recipe(recipe):
        if not is_held_out(sentence):
            more = _MORE_COPIES * min(sentence.slots + sentence.translated, _MOST_SLOTS)
            yield sentence, int(recipe.copies * recipe.passes * (1 + more) + chance.random())
    groups = list(written.about_groups())
    count = min(recipe.count(recipe.group_sentences), len(groups))
    yield from ((sentence, 1) for sentence in chance.sample(groups, count))


def _weighted(examples: Sequence[Example], count: int, chance: random.Random) -> list[Example]:
    """Short rows cost less. Those that both teachers read, and the rarer answer, teach more."""
    if not examples:
        return []
    harmful = sum(example.value("harmful") >= 0.5 for example in examples) / len(examples)

    def turn(example: Example) -> float:
        share = harmful if example.value("harmful") >= 0.5 else 1 - harmful
        weight = math.exp(-example.text.count(" ") / 25) * (3 if example.taught else 1)
        return chance.expovariate(weight / share**0.6)

    repeats, rest = divmod(count, len(examples))
    return [*examples] * repeats + sorted(examples, key=turn)[:rest]
