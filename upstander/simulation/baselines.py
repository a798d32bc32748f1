"""Is it worth joining? What each site could have without the federation, and with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from upstander.simulation.experiment import Examples, Experiment, centralised
from upstander.simulation.worker import SHARD
from upstander_client.site.folder import Site
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.folders import MODEL, site_names
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation.bootstrap import Ranking, Weights, intervals, or_none
from upstander_detector.files.header import Columns
from upstander_detector.local.personal import Labelling, Start, StartName, personalise
from upstander_detector.model import starters
from upstander_detector.model.targets import Targets
from upstander_detector.model.verdict import Scores

Scorer = Callable[[Examples], Scores]


@dataclass(frozen=True)
class SiteData:
    trained: Examples
    held_out: Examples
    labels: tuple[str, ...]


class Rivals:
    """The models that a site chooses among. Only the federation's has noise.

    With a starter, "alone" and "pooled" are personal models on it. Without one, they are the
    plan's own training at a single site.
    """

    def __init__(self, experiment: Experiment, plan: ResolvedPlan, val: Examples = ()) -> None:
        self._experiment, self._plan, self._val = experiment, plan, val
        self._source = starters.among(plan.model.members)
        self._shared = lru_cache(1)(lambda own: Start.shared(plan, np.frombuffer(own, np.float32)))

    def starter(self) -> Scorer | None:
        return partial(self._scores, self._starter, None) if self._source else None

    def federated(self, weights: Vector) -> Scorer:
        return lambda examples: self._experiment.scores(self._plan, weights, examples)[1]

    def alone(self, sites: Sequence[SiteData]) -> Scorer:
        """Of several sites, this is their data pooled."""
        if self._source:
            return self._personal(sites, {})
        twin, rows = centralised(self._plan), [e for site in sites for e in site.trained]
        weights = self._experiment.run(twin, [rows], self._val).weights
        return lambda examples: self._experiment.scores(twin, weights, examples)[1]

    def personal(self, site: SiteData, weights: Vector) -> Scorer | None:
        if not self._source:
            return None
        return self._personal([site], {"shared": self._shared(weights.tobytes())})

    def targets(self, examples: Examples, labels: Sequence[str] = ()) -> Targets:
        recipe = self._experiment.prepared(self._plan)[0]
        return recipe.targets(examples, labels)[:, : len(self._plan.model.labels)]

    def figures(self, scores: Scores, targets: Targets) -> dict[str, Any]:
        """A verdict is among the labels that the site uses. `auc` is that of the harm."""
        size, model = targets.shape[1], self._plan.model
        given = np.where(targets >= 0, scores, -1).argmax(1)
        truth = np.where(targets == 1, scores, -1).argmax(1)
        harmless = np.isin(model.labels, model.harmless_labels)
        ranking = Ranking(scores[:, ~harmless].sum(1), ~harmless[truth], harmless[truth])

        def weighted(weights: Weights) -> dict[str, float]:
            confusion = np.bincount(truth * size + given, weights, size**2).reshape(size, size)
            right, either = confusion.diagonal(), confusion.sum(0) + confusion.sum(1)
            return {
                "accuracy": float(right.sum() / weights.sum()),
                "macro_f1": float((2 * right[either > 0] / either[either > 0]).mean()),
                "auc": ranking.auc(weights),
            }

        exact = {key: or_none(value) for key, value in weighted(np.ones(len(truth))).items()}
        return exact | {"intervals": intervals(weighted, len(truth))}

    @cached_property
    def _starter(self) -> Start:
        source = self._source or starters.DEFAULT
        revision = self._plan.model.revisions.get(source)
        return Start.starter(source, revision, self._experiment.corpus)

    def _personal(self, sites: Sequence[SiteData], others: dict[StartName, Start]) -> Scorer:
        examples, start = [e for site in sites for e in site.trained], self._starter
        if not examples:
            return partial(self._scores, others.get("shared", start), None)
        candidates: dict[StartName, Start] = {"starter": start, **others}
        targets = np.concatenate([self.targets(site.trained, site.labels) for site in sites])
        personal = personalise(candidates, examples, self._labelling(targets))
        return partial(self._scores, candidates[personal.about.start], personal.correction)

    def _scores(self, start: Start, correction: Vector | None, examples: Examples) -> Scores:
        problem = start.problem(examples, self._labelling(self.targets(examples)))
        added = 0 if correction is None else problem.inputs @ correction
        scores: Scores = softmax(problem.prior + added, 1)
        return scores

    def _labelling(self, targets: Targets) -> Labelling:
        return Labelling(self._plan.model.labels, self._plan.model.harmless_labels, targets)


def baselines(
    out: Path, val: Examples, test: Examples, cache: FeatureCache, say: Callable[[str], None]
) -> dict[str, Any]:
    """By site, for its own `held_out` rows and for the `test` file."""
    plan, weights = load_model(out / "server" / MODEL)
    sites = {name: site_data(out / name, plan) for name in site_names(plan.federation.clients)}
    corpus = [e for site in sites.values() for e in (*site.trained, *site.held_out)]
    rivals = Rivals(Experiment([*corpus, *val, *test], cache), plan, val)
    result: dict[str, Any] = {name: {} for name in sites}

    def score(model: str, scorer: Scorer | None, among: Mapping[str, SiteData]) -> None:
        on_test = scorer and test and rivals.figures(scorer(test), rivals.targets(test))
        for name, site in among.items():
            if scorer and site.held_out:
                own = rivals.figures(
                    scorer(site.held_out), rivals.targets(site.held_out, site.labels)
                )
                result[name].setdefault("held_out", {"rows": len(site.held_out)})[model] = own
            if on_test:
                result[name].setdefault("test", {"rows": len(test)})[model] = on_test

    score("starter", rivals.starter(), sites)
    score("federated", rivals.federated(weights), sites)
    for name, site in sites.items():
        say(f"Fitting {name}'s own model")
        score("personal", rivals.personal(site, weights), {name: site})
    for name, site in sites.items():
        say(f"Training {name} alone")
        score("alone", rivals.alone([site]), {name: site})
    say("Training on all the data pooled")
    score("pooled", rivals.alone(list(sites.values())), sites)
    return result


def site_data(folder: Path, plan: ResolvedPlan) -> SiteData:
    """As the site itself parted them, which takes its own key."""
    with Site(folder, folder / SHARD, Columns(encoding="utf-8")) as site:
        examples, share = site.data.examples, plan.evaluation.holdout
        held = [site.ledger.position(plan.digest, e.unit) < share for e in examples]
    trained, held_out = (
        [e for e, out in zip(examples, held, strict=True) if out == wanted]
        for wanted in (False, True)
    )
    return SiteData(trained, held_out, site.settings.labels)
