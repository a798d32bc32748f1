"""Every public row that a starter may train on, with its targets."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from scipy.special import expit

from upstander.starter import corpora, targets, teacher
from upstander.starter.recipes import FIRST
from upstander.starter.targets import Example, Opinion
from upstander_detector.model.starters import OUTPUTS, folder_of
from upstander_detector.text.normalise import normalise

Pool = dict[str, list[Example]]

_MOST_WORDS = 46
_MOST_ROWS = {"wikipedia_context": 6000, "everyday_chat": 7000, "edos": 13000}
_MOST_ROWS |= {"civil_toxic": 8000, "civil_sentences": 4500, "suicidal_posts": 0}
# How many rows of each source Detoxify reads.
_ASKED = {
    **{"measuring_hate": 8000, "paradetox": 6000, "cad": 4500, "edos": 3000, "dynahate": 2000},
    **{"civil_toxic": 1500, "civil_sentences": 1500, "convabuse": 800, "jigsaw_sample": 500},
    **{"wikipedia_context": 400, "goemotions": 4500, "everyday_sms": 3000, "words": 1500},
    **{"everyday_tweets": 1500, "everyday_chat": 300},
}


def labelled(rows: list[corpora.Row], work: Path, device: torch.device, say: teacher.Say) -> Pool:
    """By source."""
    rows = list(_kept(rows + targets.fragments(rows)))
    first = opinions(folder_of(FIRST), [row.text for row in rows], work, say)
    asked = targets.worth_asking(rows, [opinion["harmful"] for opinion in first], _ASKED)
    plain = [normalise(text).text for text in asked]
    scores = teacher.logits(plain, work / "detoxify.jsonl", device, True, say)
    peer = dict(zip(asked, _named(teacher.ANSWERS, scores), strict=True))
    pool: Pool = defaultdict(list)
    for row, opinion in zip(rows, first, strict=True):
        pool[row.corpus].append(targets.example(row, opinion, peer.get(row.text)))
    return pool


def opinions(starter: Path, texts: list[str], work: Path, say: teacher.Say) -> list[Opinion]:
    scores = teacher.starter_logits(starter, texts, work / f"{starter.name}.jsonl", say)
    return _named(OUTPUTS[: scores.shape[-1]], scores)


def _kept(rows: Iterable[corpora.Row]) -> Iterator[corpora.Row]:
    """Other rows would cost more than they teach."""
    seen = Counter[str]()
    for row in rows:
        if row.words <= _MOST_WORDS and seen[row.corpus] < _MOST_ROWS.get(row.corpus, math.inf):
            seen[row.corpus] += 1
            yield row


def _named(names: Iterable[str], logits: teacher.Logits) -> list[Opinion]:
    return [dict(zip(names, row, strict=True)) for row in expit(logits).tolist()]
