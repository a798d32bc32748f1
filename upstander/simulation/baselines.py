"""Is it worth joining? What each site could have without the federation, and with it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from upstander.simulation.experiment import Examples, Experiment, centralised
from upstander.simulation.folder import model_of
from upstander.simulation.worker import SHARD
from upstander_client.site.folder import Site
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.folders import site_names
from upstander_common.formats.model_folder import load_model
from upstander_common.pages.worth import Estimate
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation import intervals
from upstander_detector.files.header import Columns
from upstander_detector.local.personal import Labelling, Start, StartName, personalise
from upstander_detector.model import starters
from upstander_detector.model.targets import Targets
from upstander_detector.model.verdict import Scores
from upstander_server.monitoring.baselines import PAIRS

Scorer = Callable[[Examples], Scores]


@dataclass(frozen=True)
class SiteData:
    trained: Examples
    held_out: Examples
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Measured:
    accuracy: intervals.Figure
    auc: intervals.Figure | None
    macro_f1: Estimate

    @property
    def figures(self) -> dict[str, Any]:
        area = self.auc.estimate if self.auc else None
        return _written(accuracy=self.accuracy.estimate, macro_f1=self.macro_f1, auc=area)

    def less(self, other: "Measured") -> dict[str, Any]:
        area = self.auc.less(other.auc) if self.auc and other.auc else None
        return _written(accuracy=self.accuracy.less(other.accuracy), auc=area)


def _written(**estimates: Estimate | None) -> dict[str, Any]:
    ends = {name: found and [found.low, found.high] for name, found in estimates.items()}
    return {name: found and found.value for name, found in estimates.items()} | {"intervals": ends}


class Rivals:
    """The models that a site chooses among. Only the federation's has noise.

    With a starter, "alone" and "pooled" are personal models on it. Without one, they are the
    plan's own training at a single site.
    """

    def __init__(
        self,
        experiment: Experiment,
        plan: ResolvedPlan,
        val: Examples = (),
        like: "Rivals | None" = None,
    ) -> None:
        """`like` has the same starters, which then need not read any message again."""
        self._experiment, self._plan, self._val = experiment, plan, val
        self._source, self._like = starters.under(plan.model.members, plan.model.revisions), like
        self._shared: Start | None = None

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
        # One federation's weights serve all its sites, and so read the test messages once.
        self._shared = self._shared or Start.shared(self._plan, weights, len(site.trained))
        return self._personal([site], {"shared": self._shared})

    def targets(self, examples: Examples, labels: Sequence[str] = ()) -> Targets:
        recipe = self._experiment.prepared(self._plan)[0]
        return recipe.targets(examples, labels)[:, : len(self._plan.model.labels)]

    def measured(self, scores: Scores, targets: Targets) -> Measured:
        """A verdict is among the labels that the site uses. `auc` is that of the harm."""
        model = self._plan.model
        given = np.where(targets >= 0, scores, -1).argmax(1)
        truth = np.where(targets == 1, scores, -1).argmax(1)
        harmless = np.isin(model.labels, model.harmless_labels)
        area = intervals.auc(scores[:, ~harmless].sum(1), ~harmless[truth])
        return Measured(intervals.accuracy(given == truth), area, intervals.macro_f1(truth, given))

    def figures(self, scores: Scores, targets: Targets) -> dict[str, Any]:
        return self.measured(scores, targets).figures

    @cached_property
    def _starter(self) -> Start:
        if self._like:
            return self._like._starter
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
    plan, weights = load_model(model_of(out))
    sites = {name: site_data(out / name, plan) for name in site_names(plan.federation.clients)}
    corpus = [e for site in sites.values() for e in (*site.trained, *site.held_out)]
    rivals = Rivals(Experiment([*corpus, *val, *test], cache), plan, val)
    measured: dict[tuple[str, str, int], dict[str, Measured]] = defaultdict(dict)

    def score(model: str, scorer: Scorer | None, among: Mapping[str, SiteData]) -> None:
        if scorer is None:
            return
        on_test = rivals.measured(scorer(test), rivals.targets(test)) if test else None
        for name, site in among.items():
            if held := site.held_out:
                own = rivals.measured(scorer(held), rivals.targets(held, site.labels))
                measured[name, "held_out", len(held)][model] = own
            if on_test:
                measured[name, "test", len(test)][model] = on_test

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
    result: dict[str, Any] = {name: {} for name in sites}
    for (name, kind, rows), models in measured.items():
        figures = {model: found.figures for model, found in models.items()}
        for new, old in PAIRS:
            if new in models and old in models:
                figures[new]["gain_over"] = {old: models[new].less(models[old])}
        result[name][kind] = {"rows": rows} | figures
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
