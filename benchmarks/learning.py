"""What a site's model learns from its queue: corpora replayed as streams in which 5% is abuse.

    python -m benchmarks.learning DATA

A corpus's labels stand in for the moderators. The model is refitted as the stream goes, as `serve`
does it, and each figure is on the corpus's test part, weighted to the same 5%. The second table is
of `--per-day`, through the real queue, with each stream as one day.
"""

import argparse
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.quality.corpora import Sample, english
from upstander_detector.detector import Detector
from upstander_detector.evaluation.bootstrap import Ranking
from upstander_detector.local.check import Answers
from upstander_detector.local.learning import Learner, Refit
from upstander_detector.local.sampling import chance_of_draw
from upstander_detector.model import starters
from upstander_moderation import limits
from upstander_moderation.queue import intake, workload
from upstander_moderation.queue.sent import Sent
from upstander_moderation.scoring import recent
from upstander_moderation.scoring.fitting import Decision
from upstander_moderation.scoring.scored import Scored
from upstander_moderation.store import Database
from upstander_moderation.store.options import choose

ABUSE = 0.05
DECISIONS = (25, 50, 100, 200)


def stream_of(pool: Sample, rows: int, dice: random.Random) -> Sample:
    calm = [row for row in pool if not row[1]][:rows]
    count = round(len(calm) * ABUSE / (1 - ABUSE))
    stream = calm + dice.sample([row for row in pool if row[1]], count)
    dice.shuffle(stream)
    return stream


def refits(
    learner: Learner, stream: Sample, dice: random.Random
) -> Iterator[tuple[int, Refit | None]]:
    """Each refit fills the queue until the next. A short stream's last is at its end."""
    texts, made, refit = [text for text, _ in stream], list[Decision](), None
    for place, (text, harmful) in enumerate(stream):
        allowed, harm = learner.answers([text], refit).allowed[0], learner.answers([text]).harm[0]
        chance = chance_of_draw(harm, limits.SAMPLE_SHARE) if allowed else 1
        if decided := dice.random() < chance:
            made.insert(0, Decision(text, ("harmful" if harmful else "none",), chance))
        if (decided and len(made) in DECISIONS) or place == len(stream) - 1:
            refit = learner.learn(made)
            refit = refit and learner.at_same_workload(refit, texts[: place + 1][-recent.MOST :])
            yield len(made), refit
            if len(made) == DECISIONS[-1]:
                return


def figures(answers: Answers, base: Answers, harmful: np.ndarray) -> list[float]:
    """AUC, abuse queued at the base model's workload, abuse queued, and the workload."""
    weights = np.where(harmful, ABUSE / harmful.sum(), (1 - ABUSE) / (~harmful).sum())
    order = np.argsort(-answers.harm)
    within = order[weights[order].cumsum() <= weights[~base.allowed].sum()]
    auc, queued = Ranking(answers.harm, harmful, ~harmful).auc(weights), ~answers.allowed
    caught = harmful[within].sum() / harmful.sum()
    return [auc, caught, queued[harmful].mean(), weights[queued].sum()]


def limited(detector: Detector, stream: Sample, per_day: int) -> str:
    verdicts = detector.predict([text for text, _ in stream])
    times = np.linspace(0, workload.DAY, len(stream), endpoint=False).tolist()
    batch = [Sent(text, written=1e9 + time) for (text, _), time in zip(stream, times, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        with (database := Database(Path(folder))).write() as connection:
            choose(connection, per_day=per_day)
        taken = intake.take(database, batch, list(map(Scored, verdicts)), detector.harmless)
    queued = [one.item is not None for one in taken]
    unseen = 1 - np.mean([q for q, (_, harmful) in zip(queued, stream, strict=True) if harmful])
    estimate = workload.unseen_share([verdict.harm for verdict in verdicts], queued)
    wanted, dangers = (
        sum(v.action != "allow" for v in verdicts),
        sum(bool(v.dangers) for v in verdicts),
    )
    return f"{len(stream)} | {wanted} | {sum(queued)} | {dangers} | {unseen:.0%} | {estimate:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=4750, help="Harmless messages in a stream.")
    parser.add_argument("--test-rows", type=int, default=1000)
    parser.add_argument("--per-day", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dice, pools = random.Random(options.seed), english(options.data, "val", 100_000)
    streams = {name: stream_of(pool, options.rows, dice) for name, pool in pools.items()}
    learner = Learner(starters.folder_of(None))
    print("| Corpus | Decisions | AUC | Abuse queued, same workload | Abuse queued | Workload |")
    for name, test in english(options.data, "test", options.test_rows).items():
        texts, harmful = [text for text, _ in test], np.array([label for _, label in test])
        base = learner.answers(texts)
        # Reading in batches is several times as fast, and the learner remembers.
        learner.answers([text for text, _ in streams[name]])
        for count, refit in [(0, None), *refits(learner, streams[name], dice)]:
            auc, *shares = figures(learner.answers(texts, refit), base, harmful)
            cells = " | ".join(f"{share:.0%}" for share in shares)
            print(f"| {name} | {count} | {auc:.3f} | {cells} |", flush=True)
    print("\n| Corpus | Messages | With no limit | Items | Danger | Abuse unseen | Its estimate |")
    detector = Detector.load()
    for name, stream in streams.items():
        print(f"| {name} | {limited(detector, stream, options.per_day)} |", flush=True)


if __name__ == "__main__":
    main()
