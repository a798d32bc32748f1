"""The model-written sentences, which teach what no public corpus does.

A file in sentences/ is a list of kinds. A kind opens with its name in brackets and its answers,
as in `[blackmail] harmful=1 threat=0.85 insult=?`. An answer that is left out is no, and `?` is
not known. Each following line is a sentence, whose `{slots}` are filled from slots.tsv.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from upstander.starter.recipes import Recipe
from upstander_detector.model.starters import OUTPUTS
from upstander_detector.sentences import frames

FOLDER = Path(__file__).with_name("sentences")
TRANSLATIONS = FOLDER / "translations"

_KIND = re.compile(r"\[(.+)\]((?: \w+=\S+)+)")
_SLOT = re.compile(r"\{(\w+)\}")
_NO = dict.fromkeys(OUTPUTS, 0.0)
_HOSTILE = {"harmful": 1.0, "toxicity": 0.9, "self_harm": 0.0, "at_risk": 0.0}


@dataclass(frozen=True)
class Sentence:
    kind: str
    frame: str
    answers: dict[str, float]
    translated: bool = False

    @property
    def slots(self) -> int:
        """How many, apart from names, which teach nothing."""
        return sum(slot != "name" for slot in _SLOT.findall(self.frame))

    def filled(self, chance: random.Random) -> str:
        about = group(chance)
        text = _SLOT.sub(lambda m: about.get(m[1]) or word(m[1], chance), self.frame)
        return re.sub(r"\ba (?=[aeioAEIO])", "an ", text)


def sentences(folder: Path = FOLDER) -> Iterator[Sentence]:
    for path in sorted(folder.glob("*.txt")):
        kind, answers = "", _NO
        for line in path.read_text("utf-8").splitlines():
            if heading := _KIND.fullmatch(line):
                given = dict(pair.split("=") for pair in heading[2].split())
                kind = heading[1]
                answers = {name: float(v) for name, v in (_NO | given).items() if v != "?"}
            elif line and not line.startswith("#"):
                yield Sentence(kind, line, answers, folder == TRANSLATIONS)


def for_recipe(recipe: Recipe) -> Iterator[Sentence]:
    yield from sentences()
    if recipe.languages != ("en",):
        yield from sentences(TRANSLATIONS)


def about_groups() -> Iterator[Sentence]:
    """In these a group's name says nothing about the label."""
    for text, hostile in frames.public_sentences().items():
        answers = _HOSTILE if hostile else _NO
        yield Sentence("hostile to a group" if hostile else "mention of a group", text, answers)


def group(chance: random.Random) -> frames.Record:
    return chance.choice(_groups())


def word(slot: str, chance: random.Random) -> str:
    if slot == "number":
        return str(chance.randrange(10 ** chance.randint(1, 11)))
    if slot == "id":
        letters = chance.choice(["abcdef", "ABCDEFGHJKLMNPQRSTUVWXYZ", "abcdefghijkmnpqrstuvwxyz-"])
        return "".join(chance.choices(letters + "0123456789", k=chance.randint(5, 20)))
    return chance.choice(_slots()[slot])


@cache
def _slots() -> dict[str, list[str]]:
    return {row["slot"]: row["words"].split("; ") for row in frames.read(FOLDER / "slots.tsv")}


@cache
def _groups() -> list[frames.Record]:
    return frames.read(frames.GROUPS)
