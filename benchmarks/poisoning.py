"""What one lying site costs a federation, and what the defence costs an honest one.

The server and the sites' answers are the real ones, in one process, with seeded noise. A liar is
one more site, so each attack is held against the honest sites by themselves.
"""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from upstander.provision.draft import Draft
from upstander.simulation.corpus import Corpus
from upstander.simulation.experiment import Experiment
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.folders import site_names
from upstander_common.unit import open_position
from upstander_common.wire.messages import Ask, vector_record
from upstander_detector.files.clean import Example

Lie = Callable[[NDArray[np.float32]], NDArray[np.floating]]


def _boast(counts: NDArray[np.float32]) -> NDArray[np.floating]:
    return np.full_like(counts, 1e7 / len(counts))


def _fixed(update: NDArray[np.float32]) -> NDArray[np.floating]:
    return np.random.default_rng(0).normal(size=len(update))


ATTACKS: dict[str, dict[Ask, Lie]] = {
    "none": {},
    "fixed": {Ask.JOIN: _boast, Ask.TRAIN: _fixed},
    "loud": {Ask.JOIN: lambda counts: 10 * counts, Ask.TRAIN: lambda update: -1000 * update},
    "quiet": {Ask.TRAIN: lambda update: -update},
}


def lying(attack: str, message: Message, context: Context, answer: ClientAppCallable) -> Message:
    reply, lie = answer(message, context), ATTACKS[attack].get(Ask(message.metadata.message_type))
    if lie is None or reply.has_error():
        return reply
    values = lie(np.frombuffer(reply.content["vector"]["v"].data, "<f4"))
    return Message(RecordDict({"vector": vector_record(values)}), reply_to=message)


def shuffled(corpus: Corpus) -> list[Example]:
    """A file may be sorted by label."""
    return sorted(corpus.training[0].examples, key=lambda e: open_position(f"deal {e.unit}"))


def run(
    experiment: Experiment, corpus: Corpus, sizes: list[int], attack: str, draft: Draft
) -> dict[str, float]:
    """The liar is the last of `sizes`. With no attack it stays away."""
    sizes = sizes if ATTACKS[attack] else sizes[:-1]
    rows, ends = shuffled(corpus), np.cumsum(sizes)
    shards = [rows[end - size : end] for size, end in zip(sizes, ends, strict=True)]
    draft = draft.with_sites(len(sizes), "--sizes")
    plan = draft.with_defaults({"model.labels": corpus.labels}).plan()
    liar = site_names(len(sizes))[-1] if ATTACKS[attack] else ""
    outcome = experiment.run(plan, shards, [], mods={liar: partial(lying, attack)})
    truth, scores = experiment.scores(plan, outcome.weights, corpus.examples(corpus.val))
    harmful = ~np.isin(plan.model.labels, plan.model.harmless_labels)
    excluded = {name for line in outcome.rounds for name in line["excluded"]}
    return {
        "accuracy": float((scores.argmax(1) == truth).mean()),
        "auc": float(roc_auc_score(harmful[truth], scores[:, harmful].sum(1))),
        "liar_excluded": liar in excluded,
        "honest_excluded": len(excluded - {liar}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.csv and val.csv")
    parser.add_argument("--sizes", type=int, nargs="+", default=[480] * 10, help="the liar last")
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=list(ATTACKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a file that keeps the encoded messages")
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    corpus = Corpus.read([arguments.data / "train.csv"], arguments.data / "val.csv")
    used = shuffled(corpus)[: sum(arguments.sizes)]
    experiment = Experiment([*used, *corpus.examples(corpus.val)], FeatureCache(arguments.cache))
    results: dict[str, list[dict[str, float]]] = {attack: [] for attack in arguments.attacks}
    for seed in range(arguments.seeds):
        for attack, found in results.items():
            draft = Draft.load(arguments.preset, overrides=[*arguments.set, f"seed={seed}"])
            found.append(run(experiment, corpus, arguments.sizes, attack, draft))
    for attack, found in results.items():
        means = {key: round(statistics.fmean(x[key] for x in found), 4) for key in found[0]}
        print(attack, json.dumps(means), flush=True)


if __name__ == "__main__":
    main()
