"""Messages among harmless words. A joined text's target is the highest of its pieces' targets."""

import random
from collections.abc import Iterator, Sequence

from upstander.starter import written
from upstander.starter.corpora import EVERYDAY
from upstander.starter.targets import Example

_KIND = ("kindness", "compliments and kindness")
# Among other words these cannot be told from chat, so a model would learn to fire on chat.
_SUBTLE = ("veiled threat", "blackmail", "exclusion", "dynahate")
_MILD = 0.06
_LONGEST_PIECE = 32
_ADDED_WORDS = (3, 5, 7, 9, 12, 16, 22, 30, 42)
_SEPARATORS = (" ", " ", " ", ". ", ". ", ", ", "\n", "! ", " - ")
# A model is less sure of a joined text, and would hedge below a piece's own target.
_SURER = 1.6


def joined(examples: Sequence[Example], count: int, chance: random.Random) -> Iterator[Example]:
    short = [e for e in examples if e.text.count(" ") < _LONGEST_PIECE]
    serious = [e for e in short if max(e.value("harmful"), e.danger) >= 0.5]
    serious = [e for e in serious if e.source not in _SUBTLE]
    others = [e for e in short if max(e.value("harmful"), e.danger) < 0.3]
    mild = [e for e in others if max(value for value, _ in e.targets.values()) < _MILD]
    everyday = [e.text for e in mild if e.source in EVERYDAY]
    kind = [e.text for e in mild if e.source in _KIND] or everyday
    for _ in range(count // 2 if serious and everyday else 0):
        fillers = chance.choice([everyday, everyday, everyday, kind, kind])
        before, after = [_stamp(chance)] * (chance.random() < 0.08), list[str]()
        wanted = chance.choice(_ADDED_WORDS[: 6 if fillers is kind else None])
        while wanted > 0:
            words = chance.choice(fillers).split()[: wanted + 4]
            chance.choice([before, after]).append(" ".join(words))
            wanted -= max(1, len(words))
        separator = chance.choice(_SEPARATORS)
        # The same words go round a harmless twin, or being joined would itself look like abuse.
        for side in (serious, others):
            # A short message is the most easily drowned.
            main = min(chance.choices(side, k=2), key=lambda example: len(example.text))
            targets = {name: (_surer(v), weight) for name, (v, weight) in main.targets.items()}
            yield Example("joined", separator.join([*before, main.text, *after]), targets)


def _surer(value: float) -> float:
    return _SURER * value / (1 + (_SURER - 1) * value) if value >= 0.5 else value


def _stamp(chance: random.Random) -> str:
    """As a chat's export puts before each message."""
    time = f"{chance.randrange(24):02}:{chance.randrange(60):02}"
    day = f"{chance.randint(1, 28):02}/{chance.randint(1, 12):02}/{chance.randint(2015, 2035)}"
    form = chance.choice(["[{time}] {name}:", "{day}, {time} - {name}:", "{time} <{name}>"])
    return form.format(time=time, day=day, name=written.word("name", chance))
