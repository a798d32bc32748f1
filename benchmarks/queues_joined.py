"""Twenty sites that have only their queues' decisions, after one run of the default plan and alone.

    python -m benchmarks.queues_joined DATA

Each corpus is one stream with 5% abuse, dealt among the sites, and its labels are the moderators.
A site decides what the starter queues or the sample draws, which is what a run may train on.
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.learning import stream_of
from benchmarks.paired import interval
from benchmarks.quality.corpora import Sample, english, streamed
from upstander.provision.draft import Draft
from upstander.simulation.experiment import Experiment
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.model_folder import save_model
from upstander_detector.files.clean import clean
from upstander_detector.files.table import Row
from upstander_detector.local.learning import Learner
from upstander_detector.local.sampling import chance_of_draw
from upstander_detector.model import starters
from upstander_moderation import limits
from upstander_moderation.scoring.fitting import Decision

_SITES, _MOST_DECISIONS = 20, 200


def decided(starter: Learner, stream: Sample, dice: random.Random) -> list[Decision]:
    answers, made = starter.answers([text for text, _ in stream]), []
    for (text, harmful), allowed, harm in zip(stream, answers.allowed, answers.harm, strict=True):
        chance = chance_of_draw(harm, limits.SAMPLE_SHARE) if allowed else 1
        if dice.random() < chance:
            made.append(Decision(text, ("harmful" if harmful else "none",), chance))
    return made[:_MOST_DECISIONS]


def train_together(sites: list[list[Decision]], settings: list[str], out: Path) -> None:
    shards = [clean(Row(0, d.text, *d.labels) for d in site).examples for site in sites]
    plan = Draft.load(overrides=["model.labels=harmful,none", *settings])
    experiment = Experiment([example for shard in shards for example in shard], FeatureCache(None))
    outcome = experiment.run(plan.with_sites(len(sites), "the study").plan(), shards, [])
    save_model(out, outcome.plan, outcome.weights)


def aucs(learner: Learner, sites: list[list[Decision]], test: Sample) -> np.ndarray:
    """The model's as it is, and then each site's."""
    texts, harmful = zip(*test, strict=True)
    refits = [None, *map(learner.learn, sites)]
    return np.array([roc_auc_score(harmful, learner.answers(texts, r).harm) for r in refits])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--test-rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    dice, starter = random.Random(given.seed), Learner(starters.folder_of(None))
    pools = streamed(given.data)
    print("| Corpus | Decisions at a site | Starter | Alone | Shared | Joined | Less alone |")
    for name, test in english(given.data, "test", given.test_rows).items():
        stream = stream_of(pools[name], len(pools[name]), dice)
        sites = [decided(starter, stream[site::_SITES], dice) for site in range(_SITES)]
        with tempfile.TemporaryDirectory() as folder:
            train_together(sites, [f"seed={given.seed}", *given.set], Path(folder))
            joined = aucs(Learner(Path(folder)), sites, test)
        alone = aucs(starter, sites, test)
        means = " | ".join(f"{each[0]:.3f} | {each[1:].mean():.3f}" for each in (alone, joined))
        count = np.mean([*map(len, sites)])
        print(f"| {name} | {count:.0f} | {means} | {interval((joined - alone)[1:])} |", flush=True)


if __name__ == "__main__":
    main()
