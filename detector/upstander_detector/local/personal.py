"""Fitting a site's own model, from whichever start suits its messages better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from upstander_client.recipes import Recipe, compile_recipe
from upstander_client.training.cache import FeatureCache
from upstander_client.training.features import blocks
from upstander_client.training.shard import Shard, Targets
from upstander_common.plan import Plan, ResolvedPlan
from upstander_common.plan.events import noise_level
from upstander_common.plan.layout import Vector
from upstander_detector.files.clean import Example
from upstander_detector.local.regression import Problem, cross_validated, validated
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import About, Personal
from upstander_detector.torch.personal import Relabelling, personal_inputs

StartName = Literal["starter", "shared"]

# At this, trained messages had the loss that they had under a model that never saw them.
_PULL = 0.8


@dataclass(frozen=True)
class Labelling:
    """A personal model's labels, and what each of a site's examples says of them."""

    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    targets: Targets


@dataclass(frozen=True)
class Start:
    """`shard` holds at least the texts that will be fitted on."""

    recipe: Recipe
    vector: Vector
    shard: Shard
    memory: float = 0.0
    """How far, in logits, a message that it was trained on has pulled its own verdict."""

    @classmethod
    def shared(cls, recipe: Recipe, plan: ResolvedPlan, vector: Vector, shard: Shard) -> "Start":
        """Privacy fixes one message's pull as a share of the noise, and the heads are mostly noise.

        Without noise or linear heads there is no such measure, and the pull is taken to be none.
        """
        share = plan.sites_per_round / plan.federation.clients
        linear = plan.model.head == "linear" and plan.optimiser == "sgd" and plan.rounds("heads")
        noise = linear and noise_level(plan, plan.resolved.noise, "heads", share)
        spread = float(vector[: recipe.ensemble.layout.trained("heads")].std())
        return cls(recipe, vector, shard, _PULL * spread / noise if noise else 0.0)

    def shard_of(self, examples: Sequence[Example]) -> Shard:
        return self.shard.part(examples, _unlabelled)

    @torch.no_grad()
    def problem(self, examples: Sequence[Example], labelling: Labelling) -> Problem:
        ensemble, shard = self.recipe.ensemble, self.shard_of(examples)
        relabelled = Relabelling(ensemble, labelling.labels, labelling.harmless)
        labels, places = len(labelling.labels), shard.places(examples)
        inputs = np.empty((len(places), sum(ensemble.input_widths[:-1]) + 1 + labels), np.float32)
        priors = np.empty((len(places), labels))
        calm = np.isin(labelling.labels, labelling.harmless)
        with ensemble.lock:
            ensemble.load(self.vector)
            for rows in blocks(np.arange(len(places))):
                kept = shard.features.kept(shard.deciding_windows(places[rows]))
                prior = relabelled(ensemble.decide(kept))
                inputs[rows] = personal_inputs(kept, prior).cpu().numpy()
                priors[rows] = prior.cpu().double().numpy() + shard.tiling(places[rows]) * calm
        return Problem(inputs, priors, labelling.targets)


def starter_recipe(source: str, revision: str | None) -> Recipe:
    """The starter by itself, with the features that a federation would read."""
    pinned = {source: starters.find(source, revision).revision}
    model = {"members": [source], "revisions": pinned, "labels": starters.LABELS, "tuning": "none"}
    return compile_recipe(Plan.parse({"model": model, "privacy": {"mode": "off"}}, source))


def starter_start(source: str, revision: str | None, shard_of: "ShardOf") -> Start:
    shard = shard_of(recipe := starter_recipe(source, revision))
    return Start(recipe, centred(recipe, shard), shard)


def centred(recipe: Recipe, shard: Shard) -> Vector:
    """Untrained weights. A starter with no geometry of its own is centred on these messages."""
    return np.pad(recipe.untrained(shard), (recipe.ensemble.layout.centres.start, 0))


class ShardOf:
    """Encodes some examples for any recipe, whatever their labels, through one cache."""

    def __init__(self, examples: Sequence[Example], cache: FeatureCache) -> None:
        self._examples, self._cache = examples, cache

    def __call__(self, recipe: Recipe) -> Shard:
        return recipe.shard(self._examples, self._cache, private=False, targeter=_unlabelled)


def starts(shared: tuple[ResolvedPlan, Vector] | str, shard_of: ShardOf) -> dict[StartName, Start]:
    """From a shared model and the starter under it, or from a starter's name or folder."""
    if isinstance(shared, str):
        return {"starter": starter_start(shared, None, shard_of)}
    plan, vector = shared
    recipe, source = compile_recipe(plan), starters.among(plan.model.members) or starters.DEFAULT
    start = Start.shared(recipe, plan, vector, shard_of(recipe))
    own = starter_start(source, plan.model.revisions.get(source), shard_of)
    return {"starter": own, "shared": start}


def personalise(
    candidates: dict[StartName, Start],
    examples: Sequence[Example],
    labelling: Labelling,
    shared_run: str | None = None,
) -> Personal:
    calm = np.isin(labelling.labels, labelling.harmless)

    def problem(start: Start, rows: NDArray[np.int64]) -> Problem:
        """One at a time is held: each takes some kilobytes a row."""
        part = replace(labelling, targets=labelling.targets[rows])
        seen = start.problem([examples[row] for row in rows], part)
        return seen.as_if_unseen(start.memory, calm, start.recipe.plan.model.harm_weight)

    sample = validated([example.identity for example in examples])
    judged = {name: cross_validated(problem(start, sample)) for name, start in candidates.items()}
    name = min(judged, key=judged.__getitem__)
    start, freedom = candidates[name], judged[name][1]
    about = About(
        labels=labelling.labels,
        harmless=labelling.harmless,
        rows=len(examples),
        start=name,
        freedom=freedom,
        losses={key: loss for key, (loss, _) in judged.items()},
        shared_run=shared_run,
    )
    correction = problem(start, np.arange(len(examples))).fit(freedom).astype(np.float32)
    return Personal(about, start.recipe.plan, start.vector, correction)


def _unlabelled(examples: Sequence[Example]) -> NDArray[np.int8]:
    return np.ones((len(examples), 1), np.int8)
