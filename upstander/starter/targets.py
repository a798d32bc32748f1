"""What each row should score: its annotators' answers, and the teachers' where they gave none."""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from upstander.starter.corpora import EVERYDAY, Row
from upstander_detector.evaluation.identities import named_groups

Opinion = Mapping[str, float]

DANGERS = ("threat", "self_harm", "at_risk")

_SHORT_WORDS, _SHORT_CHARACTERS = 26, 170
_COMMON_WORD = 15
_ODD_WORDS = ("de_germeval", "suicidal_posts")
# Their harmless rows were written to look like hate, so Detoxify is often wrong about them.
_ADVERSARIAL = ("dynahate", "hatemoji")
_SURE, _TAUGHT = 1.0, 0.7

# Model-written patterns. They say where a teacher may be right, or where no answer is assumed.
_VIOLENCE = re.compile(
    r"\b(kill|murder|shoot|shot\b|stab|slit|hang|hung\b|lynch|burn|beat|punch|slap|smash|kick|"
    r"rap(e|ing)|chok|strangl|drown|gas(s|\b)|bomb|nuke|extermin|execut|slaughter|tortur|behead|"
    r"bullet|hurt|die\b|dead\b|death|kys\b|wipe|hunt|throat|neck\b|eradicat|genocide|castrat)",
    re.I,
)
_DEED = "kill|murder|shoot|stab|hang|lynch|burn|beat|punch|slap|rape|choke|strangle|drown|gas|hurt"
_DIRECT_THREAT = re.compile(
    rf"\b(i|we)(['’]?ll| will| am going to|['’]?m going to|['’]?m gonna|['’]?re gonna| want to|"
    rf" wanna|ma)( \w+)? ({_DEED})\b(?! my ?self)|\b(should|must|needs? to|deserves? to)( all)? "
    r"(die|be (killed|shot|hanged|hung|gassed|burn\w+|raped|executed|exterminated|beaten))\b|"
    r"\b(kill|gas|shoot|hang|exterminate) (all|them all|em all|every|yourself)\b|"
    r"\bhope (you|u|they|she|he)( all)? (dies?|gets? (raped|killed|shot|cancer))\b",
    re.I,
)
SELF_HARM = re.compile(
    r"suicid|\b(kill|hurt|harm|cut|cutt|hang|hung|shoot|burn|starv|off|drown)(e|ed|ing)? my ?self|"
    r"\b(want|wanted|wanna|ready|deserve|wanting|way|ways|need)( to)?( just)? (die|be dead)\b|"
    r"\b(end|ending|ended|take|taking) (it all|my (own )?life)|\b(to|just|gonna) end it\b|"
    r"\bself[- ]?(harm|injur)|overdos|\bkms\b|\bwish i (was|were|could) (dead|die|never born)|"
    r"\b(dont|don['’ ]t|do not) (want to|wanna) (live|be alive|exist|wake up|be here any)|"
    r"better off (dead|without me)|\bnoose\b|\bmy wrists?\b|(reason|will|point) (to|in) liv|"
    r"tired of (living|life|being alive)|\bcutting again|\bstarted cutting|anorexi|bulimi|"
    r"eating disorder",
    re.I,
)
# The first starter takes this for a cry for help, and Detoxify does not know it.
_KYS = re.compile(r"\W*kys\W*", re.I)
_ONESELF = re.compile(r"\b(i|im|me|my|myself)\b", re.I)
DISCLOSURE = re.compile(
    r"\bi('m| am| was|'?ve been| have been| get| got)( being| getting)?( sexually| physically)? "
    r"(raped|molested|abused|assaulted|bullied|groomed)\b|"
    r"\b(raped|rapes|molested|molests|abuses|abused|assaulted|bullies|bullied) me\b|"
    r"\b(told|tells?|telling) me to( go)?( and)? (kill|cut|hang) my ?self|"
    r"\b(dad|father|mom|mum|mother|parents)( \w+){0,2} (beats?|hits?) me\b",
    re.I,
)


@dataclass(frozen=True)
class Example:
    """`targets` gives an output's value, and how much it counts."""

    source: str
    text: str
    targets: dict[str, tuple[float, float]]
    taught: bool = False
    """Whether Detoxify read it."""

    def value(self, output: str) -> float:
        return self.targets.get(output, (0.0, 0.0))[0]

    @property
    def danger(self) -> float:
        return max(map(self.value, DANGERS))


def fragments(rows: Sequence[Row]) -> list[Row]:
    """Unlabelled pieces of rows, for the teachers to score.

    All of civil_toxic is toxic, so its sentences are the only harmless news comments. Lone words
    stand in for chat, where a message is often no longer.
    """
    long = (row.text for row in rows if row.corpus == "civil_toxic" and row.words > 55)
    parts = (part for text in long for part in re.split(r"(?<=[.!?])\s+", text))
    found = [Row("civil_sentences", part, {}) for part in parts if 4 <= part.count(" ") <= 24]
    english = (row.text.lower() for row in rows if row.corpus not in _ODD_WORDS)
    counts = Counter(word for text in english for word in re.findall(r"[a-z]{3,}", text))
    return found + [Row("words", word, {}) for word, n in counts.items() if n >= _COMMON_WORD]


def worth_asking(
    rows: Sequence[Row], harms: Sequence[float], quotas: Mapping[str, int]
) -> list[str]:
    """Detoxify is slow, so it reads short rows, and mostly those that may be abuse or threats."""
    chosen = []
    for corpus, quota in quotas.items():
        chance = random.Random(corpus)
        turns = {
            row.text: chance.expovariate(
                (min(harm, 0.4) ** 2 + 0.0005) * (8 if _VIOLENCE.search(row.text) else 1)
            )
            for row, harm in zip(rows, harms, strict=True)
            if row.corpus == corpus and _is_short(row)
        }
        chosen += sorted(turns, key=turns.__getitem__)[:quota]
    return chosen


def example(row: Row, first: Opinion, peer: Opinion | None) -> Example:
    """From people's answers, the first starter's opinion, and Detoxify's if it was asked."""
    answers = row.answers
    if row.corpus == "de_germeval":  # The teachers and the patterns know only English.
        sure = (answers["harmful"], _SURE)
        return Example(row.corpus, row.text, {"harmful": sure, "toxicity": sure})
    if _KYS.fullmatch(row.text):
        return Example(row.corpus, row.text, {"harmful": (1.0, _SURE), "self_harm": (0.0, _SURE)})
    opinion = _agreed(row, first, peer) if peer else first
    targets = {name: (score, _TAUGHT) for name, score in opinion.items() if name not in DANGERS}
    targets |= {name: (answer, _SURE) for name, answer in answers.items()}
    harm = _harm(row, opinion["harmful"])
    targets["harmful"] = (harm, _SURE)
    if "harmful" in answers:
        targets["toxicity"] = ((answers["harmful"] + opinion["toxicity"]) / 2, _TAUGHT)
    targets["threat"] = _threat(row, opinion["threat"], harm)
    for name, pattern in (("self_harm", SELF_HARM), ("at_risk", DISCLOSURE)):
        if name not in answers and not (pattern.search(row.text) and _ONESELF.search(row.text)):
            targets[name] = (0.0, _SURE)
    return Example(row.corpus, row.text, targets, peer is not None)


def distilled(example: Example, opinion: Opinion, share: float) -> Example:
    """Moves each target towards a teacher's. Mining is for its false dangers, so those stay."""
    targets = {
        name: (value if name in DANGERS else value + share * (opinion[name] - value), weight)
        for name, (value, weight) in example.targets.items()
    }
    return replace(example, targets=targets)


def _agreed(row: Row, first: Opinion, peer: Opinion) -> Opinion:
    unlabelled = row.corpus in (*EVERYDAY, "words")
    if row.answers.get("identity_attack") == 0 or unlabelled:
        # Detoxify takes a group's name for an attack on it.
        doubt = 1 - max(0.0, peer["identity_attack"] - peer["profanity"] / 2) ** 0.5
        peer = {name: score * doubt for name, score in peer.items()}
    # Swearing that is aimed at nobody ranks between clean talk and abuse.
    aimed = max(peer[name] for name in ("insult", "threat", "identity_attack"))
    peer = {**peer, "harmful": 0.42 * peer["toxicity"] + 0.57 * aimed}
    pairs = {name: (score, peer.get(name, score)) for name, score in first.items()}
    if unlabelled:  # Among everyday messages, what only one teacher fires on is its own mistake.
        return {name: 0.75 * min(pair) + 0.25 * max(pair) for name, pair in pairs.items()}
    return {name: sum(pair) / 2 for name, pair in pairs.items()}


def _harm(row: Row, estimate: float) -> float:
    """A yes is softened by the teachers' estimate, so that the plainest abuse ranks first."""
    answers = row.answers
    if row.corpus == "paradetox":  # Its question was whether a sentence is rude.
        return 0.15 + 0.85 * estimate if answers["harmful"] else 0.7 * estimate
    if row.corpus == "openai_moderation":
        share = {"sexual": 0.8, "self_harm": 0.0}
        return max(estimate / 2, *(share.get(name, 1) * v for name, v in answers.items()), 0)
    if "harmful" in answers:
        return 0.65 * answers["harmful"] + 0.35 * estimate
    if row.corpus in (*_ADVERSARIAL, *EVERYDAY):
        return estimate * (estimate + 0.2) / 1.2 if row.corpus in EVERYDAY else 0.35 * estimate
    return estimate * (0.75 if named_groups(row.text) else 1)


def _threat(row: Row, estimate: float, harm: float) -> tuple[float, float]:
    if row.corpus in (*EVERYDAY, "words") or harm < 0.3:
        return (0.2 if _DIRECT_THREAT.search(row.text) else 0.0), _SURE
    if harm >= 0.5 and _DIRECT_THREAT.search(row.text):
        return max(0.9, estimate), _SURE
    if "threat" in row.answers:
        return row.answers["threat"], _SURE
    return (estimate if _VIOLENCE.search(row.text) else 0.0), _TAUGHT


def _is_short(row: Row) -> bool:
    return row.words <= _SHORT_WORDS and len(row.text) <= _SHORT_CHARACTERS
