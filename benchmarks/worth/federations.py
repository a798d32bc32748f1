"""One federation of the study, with the default plan, and each judged site's AUC of harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.papers.corpora import Data, Examples
from upstander.provision.draft import Draft
from upstander.simulation.baselines import Rivals, Scorer, SiteData
from upstander.simulation.experiment import Experiment
from upstander_client.training.cache import FeatureCache
from upstander_common.unit import open_position
from upstander_detector.files.clean import Example

CORPORA = ("davidson", "hatexplain", "mendeley")
MIXED = "mixed"
MODELS = ("starter", "alone", "federated", "personal", "pooled")

_NAMES = {
    "davidson": {"0": "hate", "1": "offensive", "2": "none"},
    "hatexplain": {"hatespeech": "hate", "offensive": "abusive", "normal": "none"},
    "mendeley": {"0": "none", "1": "insult"},
}
# As at a real site, though here the held-out rows are not scored.
_HELD_OUT = 0.1


@dataclass(frozen=True)
class Cell:
    """In the `mixed` corpus, sites take turns among the three, and each keeps its own labels."""

    corpus: str
    sites: int
    rows: int
    mode: str
    epsilon: float
    seed: int


def measure(
    cell: Cell,
    data: Path,
    features: FeatureCache,
    judged: int,
    tested: int,
    settings: Sequence[str],
) -> list[dict[str, float]] | None:
    """None if the corpus is too small to fill the sites."""
    names = CORPORA if cell.corpus == MIXED else (cell.corpus,)
    sites, tests = [], []
    for number in range(cell.sites):
        name, turn = names[number % len(names)], number // len(names)
        train, test = _corpus(data, name, cell.seed)
        if len(rows := train[turn * cell.rows : (turn + 1) * cell.rows]) < cell.rows:
            return None
        trained = _renamed(name, rows[: round(cell.rows * (1 - _HELD_OUT))])
        sites.append(SiteData(trained, [], tuple(sorted(set(_NAMES[name].values())))))
        tests.append(_renamed(name, test[:tested]))
    labels = sorted({label for site in sites for label in site.labels})
    chosen = (f"privacy.mode={cell.mode}", f"privacy.epsilon={cell.epsilon}", f"seed={cell.seed}")
    draft = Draft.load(overrides=(*chosen, f"model.labels={labels}", *settings))
    plan = draft.with_sites(cell.sites, "the study").plan()
    corpus = [e for rows in (*(site.trained for site in sites), *tests[: len(names)]) for e in rows]
    experiment = Experiment(corpus, features)
    shards, own = [site.trained for site in sites], [site.labels for site in sites]
    outcome = experiment.run(plan, shards, [], labels=own)
    weights, rivals = outcome.weights, Rivals(experiment, outcome.plan)
    shared = {
        "starter": rivals.starter(),
        "federated": rivals.federated(weights),
        "pooled": rivals.alone(sites),
    }

    def auc(scorer: Scorer | None, site: SiteData, test: Examples) -> float:
        assert scorer is not None
        return float(rivals.figures(scorer(test), rivals.targets(test, site.labels))["auc"])

    found = []
    for site, test in list(zip(sites, tests, strict=True))[:judged]:
        scorers = shared | {
            "alone": rivals.alone([site]),
            "personal": rivals.personal(site, weights),
        }
        found.append({model: auc(scorers[model], site, test) for model in MODELS})
    return found


def summary(sites: Sequence[dict[str, float]]) -> dict[str, float]:
    return {model: float(np.mean([site[model] for site in sites])) for model in MODELS}


def _corpus(data: Path, name: str, seed: int) -> tuple[Examples, Examples]:
    """Each seed deals the same 6,000 rows anew, so that they are encoded once."""
    train, test = _parts(data, name)
    first = np.random.default_rng(seed).permutation(min(len(train), 6000))
    return [*(train[i] for i in first), *train[len(first) :]], test


@cache
def _parts(data: Path, name: str) -> tuple[Examples, Examples]:
    """No setting was chosen on the test rows."""
    split, parts = Data(name).read(data, whole=True), (Examples(), Examples())
    for example in split.train + split.val + split.test:
        parts[open_position(example.identity) >= 0.85].append(example)
    return parts


def _renamed(name: str, examples: Examples) -> Examples:
    rows = (
        e.row.relabelled(*(_NAMES[name][label] for label in sorted(e.labels))) for e in examples
    )
    return [Example(row, example.text) for row, example in zip(rows, examples, strict=True)]
