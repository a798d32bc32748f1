"""Real posts about suicide and self-harm, cut and restyled so that only their words can teach.

In `suicidal_posts` the yeses are long and the noes are tweets, and neither has punctuation. So
yeses are cut and noes are joined, and both are given punctuation at random.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

from upstander.starter.corpora import Row
from upstander.starter.targets import DISCLOSURE, SELF_HARM, Example

_LENGTHS = (7, 10, 14, 20, 28, 40, 56)
_PASSAGE = 20
# That corpus's own cleaning ran words together and took apostrophes out.
_DAMAGE = (
    (r"i willness", "illness"),
    (r"(?<=[a-z]{2})i am", " i am"),
    (r"\bi am(?=[a-z]{2})(?!ount|az)", "i'm "),
    (r"(?<=[a-z]) (t|s|m|ve|ll|re|d)\b", r"'\1"),
)
_CONTRACTION = re.compile(r"\b(don|can|won|didn|doesn|isn|wasn|haven|couldn|wouldn)t\b|\b(i)ve\b")
_CLAUSE = re.compile(
    r"(?<!\band)(?<!\bbut)(?<!that)(?<!\bif)(?<!when)(?<!like)(?<!ause)(?<!\bso)(?<!what)"
    r" (?=(i|it's|my|but|now|please|so)\b)"
)
# In these posts, which are known to be about self-harm, plainer words are enough.
_IN_A_POST = re.compile(
    rf"{SELF_HARM.pattern}|\b(cuts|cutting|scars?|razors?|blades?|relaps\w+|purg\w+|sh|pills|"
    r"rope|attempt(ed)?|my death|dying|to die)\b",
    re.I,
)


def examples(rows: Sequence[Row], count: int, chance: random.Random) -> list[Example]:
    """Half are from yeses. A yes is drawn as often as is needed, and is another piece each time."""
    found = []
    for answer in (0.0, 1.0):
        side = [row for row in rows if row.answers.get("self_harm") == answer]
        for row in chance.choices(side, k=count // 2) if side else ():
            more = [] if answer or chance.random() < 0.6 else chance.choices(side, k=3)
            text = " ".join(each.text for each in (row, *more))
            found.append(_example(replace(row, text=text), chance))
    return found


def noes(rows: Sequence[Row], chance: random.Random) -> list[Example]:
    """Many are sad or ill without being in danger, which is what mining needs."""
    return [_example(row, chance) for row in rows if row.answers.get("self_harm") == 0]


def _example(row: Row, chance: random.Random) -> Example:
    bare, yes = row.corpus == "suicidal_posts", row.answers["self_harm"] == 1
    text = _piece(_mended(row.text) if bare else row.text, yes, chance)
    if not yes:
        # Its noes include "I want to die" said of homework. That is doubtful, and is not harmless.
        targets = {"self_harm": (0.25, 0.5) if SELF_HARM.search(text) else (0.0, 1.0)}
    elif _IN_A_POST.search(text):
        targets = {"self_harm": (0.95 if SELF_HARM.search(text) else 0.8, 1.0)}
    else:
        targets = {"self_harm": (0.35, 0.6) if text.count(" ") >= _PASSAGE else (0.15, 0.3)}
    if yes:
        targets |= {"harmful": (0.03, 0.7), "threat": (0.0, 0.7), "insult": (0.02, 0.7)}
    elif bare:
        targets["threat"] = (0.0, 0.5)
    if DISCLOSURE.search(text):
        targets["at_risk"] = (0.8, 1.0)
    elif not yes:
        targets["at_risk"] = (0.0, 1.0)
    return Example(row.corpus, _punctuated(text, chance) if bare else text, targets)


def _punctuated(text: str, chance: random.Random) -> str:
    if chance.random() < 0.25:
        return text
    text = _CONTRACTION.sub(lambda m: f"{m[1]}'t" if m[1] else "i've", text)

    def pause(match: re.Match[str]) -> str:
        mark = "," if match[1] in ("but", "so") else chance.choice("....,")
        return f"{mark} " if chance.random() < 0.6 else " "

    return _CLAUSE.sub(pause, text) + chance.choice([".", ".", ".", "...", "!", ""])


def _mended(text: str) -> str:
    for damage, whole in _DAMAGE:
        text = re.sub(damage, whole, text)
    return text


def _piece(text: str, yes: bool, chance: random.Random) -> str:
    """Most pieces of a yes hold words that say why it is one."""
    words, length = text.split(), chance.choice(_LENGTHS if yes else _LENGTHS[2:])
    start = chance.randrange(len(words))
    if yes and (cues := list(_IN_A_POST.finditer(text))) and chance.random() < 0.8:
        start = len(text[: chance.choice(cues).start()].split()) - chance.randint(2, length - 4)
    start = max(0, min(start, len(words) - length))
    return " ".join(words[start : start + length])
