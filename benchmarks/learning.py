"""What a site's model learns from its queue: corpora replayed as streams in which 5% is abuse.

    python -m benchmarks.learning DATA

A corpus's labels stand in for the moderators. Each figure is on its test part, at the same 5%.
"""

import argparse
import csv
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.quality.corpora import Sample, english
from upstander_detector.evaluation.bootstrap import Ranking
from upstander_detector.local.check import Answers
from upstander_detector.local.learning import Learner
from upstander_detector.local.sampling import chance_of_draw
from upstander_detector.model import starters

ABUSE, SAMPLED = 0.05, 0.02
DECISIONS = (25, 50, 100, 200)


class Decision(NamedTuple):
    text: str
    labels: list[str]
    chance: float


def pools(data: Path) -> dict[str, Sample]:
    found = english(data, "val", 100_000)
    for name, harmless in (("HateXplain", "normal"), ("SOSNet", "not_cyberbullying")):
        with (data / name.lower() / "train.csv").open(encoding="utf-8", newline="") as file:
            found[name] = [(row["text"], row["label"] != harmless) for row in csv.DictReader(file)]
    return found


def decisions(learner: Learner, pool: Sample, rows: int, seed: int) -> list[Decision]:
    """The starter fills the queue. Every seed has the same harmless messages, in another order."""
    dice, calm = random.Random(seed), [row for row in pool if not row[1]][:rows]
    count = round(len(calm) * ABUSE / (1 - ABUSE))
    stream = calm + dice.sample([row for row in pool if row[1]], count)
    dice.shuffle(stream)
    answers, made = learner.answers([text for text, _ in stream]), []
    for (text, harmful), harm, allowed in zip(stream, answers.harm, answers.allowed, strict=True):
        chance = chance_of_draw(harm, learner.review, SAMPLED) if allowed else 1
        if dice.random() < chance:
            made.append(Decision(text, ["harmful" if harmful else "none"], chance))
    return made


def gains(before: Answers, after: Answers, harmful: np.ndarray) -> list[float]:
    """In AUC, in abuse queued at the starter's workload, in abuse queued, and in the workload."""
    weights = np.where(harmful, ABUSE / harmful.sum(), (1 - ABUSE) / (~harmful).sum())
    workload = weights[~before.allowed].sum()

    def figures(answers: Answers) -> np.ndarray:
        order = np.argsort(-answers.harm)
        within = order[weights[order].cumsum() <= workload]
        auc = Ranking(answers.harm, harmful, ~harmful).auc(weights)
        queued = ~answers.allowed
        caught = harmful[within].sum() / harmful.sum()
        return np.array([auc, caught, queued[harmful].mean(), weights[queued].sum()])

    return list(figures(after) - figures(before))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1500, help="Harmless messages in a stream.")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    tests, learner = english(options.data, "test", 1000), Learner(starters.folder_of(None))
    print("| Corpus | Decisions | AUC | Abuse queued, same workload | Abuse queued | Workload |")
    for name, pool in pools(options.data).items():
        texts, harmful = [t for t, _ in tests[name]], np.array([h for _, h in tests[name]])
        streams = [decisions(learner, pool, options.rows, seed) for seed in range(options.seeds)]
        for count in DECISIONS:
            refits = (learner.learn(reversed(made[:count])) for made in streams)
            before = learner.answers(texts)
            found = np.array([gains(before, learner.answers(texts, r), harmful) for r in refits])
            cells = (f"{c.mean():+.3f} ({c.min():+.3f} to {c.max():+.3f})" for c in found.T)
            decided = min(count, *map(len, streams))
            print(f"| {name} | {decided} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
