"""Many runs on one corpus, which is encoded once: for baselines and experiments.

The server's `Run` and the sites' answers are the deployed ones. The noise is seeded.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from flwr.clientapp.typing import Mod
from numpy.typing import NDArray

from upstander.provision.certificates import Authority
from upstander.provision.folders import PUBLIC_SITE
from upstander.provision.resolve import settled, with_sources
from upstander.simulation.local_grid import LocalGrid
from upstander.simulation.worker import experiment_key
from upstander_client.privacy.consent import accepting
from upstander_client.privacy.mechanism import Mechanism
from upstander_client.protocol.participant import Participant
from upstander_client.protocol.validator import Validator
from upstander_client.recipes import Recipe, compile_recipe
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard, Targeter
from upstander_common.formats.folders import AUTHORITY, site_names
from upstander_common.plan import MAX_VALUES, Evaluation, Plan, ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_detector.files.clean import Example
from upstander_server.lifecycle.checkpoint import Checkpoint, Progress
from upstander_server.rounds.fitting import calibrate
from upstander_server.rounds.record import Line
from upstander_server.run import Run

Examples = Sequence[Example]
Watcher = Callable[[Line, Vector], None]


@dataclass(frozen=True)
class Outcome:
    plan: ResolvedPlan
    weights: Vector
    rounds: list[Line]


@dataclass
class _Unsaved(Checkpoint):
    watch: Watcher | None = None
    lines: list[Line] = field(default_factory=list)

    def save(self, folder: Path, new_round: bool = False) -> None:
        if new_round and self.progress.line:
            self.lines.append(self.progress.line)
            if self.watch:
                self.watch(self.progress.line, self.optimiser.average)


class Experiment:
    """`corpus` holds every text that will be trained on or scored."""

    def __init__(self, corpus: Examples, cache: FeatureCache) -> None:
        self.corpus, self.cache = corpus, cache
        self._prepared: tuple[object, Recipe, Shard] | None = None

    def run(
        self,
        draft: Plan,
        shards: Sequence[Examples],
        val: Examples,
        watch: Watcher | None = None,
        labels: Sequence[Sequence[str]] = (),
        mods: Mapping[str, Mod] | None = None,
    ) -> Outcome:
        """All of each shard is trained on. `val` may be empty, and then there is no public site.

        `labels` are those that each site says it uses, and `mods` change what a site answers.
        """
        recipe, whole = self.prepared(draft)
        nothing_held = draft.model_copy(update={"evaluation": Evaluation(holdout=0)})
        plan = settled(with_sources(nothing_held), recipe.ensemble, seeded=True)
        roles: dict[str, Participant | Validator] = {}
        names, labels = site_names(plan.federation.clients), labels or [()] * len(shards)
        for name, shard, own in zip(names, shards, labels, strict=True):
            targeter = partial(recipe.targets, own_labels=own)
            parts = partial(_parts, whole, recipe.usable(shard), targeter)
            mechanism = Mechanism.for_experiment(plan, experiment_key(plan, name))
            roles[name] = Participant(plan, recipe, mechanism, parts)
        if val:
            roles[PUBLIC_SITE] = Validator(recipe, accepting(plan, public=True), whole.part(val))
        authority, checkpoint = (
            Authority.create("experiment"),
            _Unsaved(Progress(plan=plan), watch=watch),
        )
        grid = LocalGrid(
            plan, roles, {name: authority.credentials_for(name) for name in roles}, mods or {}
        )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, AUTHORITY).write_bytes(authority.certificate)
            (run := Run(checkpoint, grid, Path(folder))).train()
        calibrate(grid, plan, run.roster, weights := checkpoint.optimiser.average.copy())
        return Outcome(plan, weights, checkpoint.lines)

    def scores(
        self, plan: Plan, weights: Vector, examples: Examples
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The true labels' numbers and the probabilities, in the order of `examples`."""
        recipe, whole = self.prepared(plan)
        part = whole.part(examples)
        recipe.ensemble.load(weights)
        order = part.places(examples)
        return part.labels[order], part.scores()[order]

    def prepared(self, draft: Plan) -> tuple[Recipe, Shard]:
        """Plans that differ only in how rounds go, or in their noise, share a recipe."""
        plan = with_sources(draft)
        model = plan.model.model_copy(update={"revisions": {}})
        key = (
            model,
            not model.public_basis and plan.seed,
            plan.training.public_examples,
            plan.adapts,
            plan.unclipped,
        )
        if self._prepared is None or self._prepared[0] != (key, plan.separate_members):
            self._prepared = None
            recipe = compile_recipe(plan)
            whole = recipe.shard(self.corpus, self.cache, private=False)
            self._prepared = (key, plan.separate_members), recipe, whole
        return self._prepared[1:]


def _parts(whole: Shard, trained: Examples, targeter: Targeter) -> tuple[Shard, Shard]:
    return whole.part(trained, targeter), whole.part([])


def centralised(plan: Plan) -> Plan:
    """The same model and training, at one site that holds all of its data and sends nothing."""
    federation = plan.federation.model_dump(include={"rounds", "momentum", "proximal_mu"})
    federation |= {"clients": 1, "dropout": 0, "max_update_bytes": 4 * MAX_VALUES}
    if plan.privacy.mode != "distributed":
        federation["strategy"] = plan.strategy
    privacy = {"mode": "off", "clip": plan.privacy.clip, "unit": plan.privacy.unit}
    kept = {"seed": plan.seed, "model": plan.model, "training": plan.training}
    return Plan.parse(kept | {"federation": federation, "privacy": privacy}, "plan")
