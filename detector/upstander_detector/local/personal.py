"""Fitting a site's own model, from whichever start suits its messages better."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import noise_level
from upstander_common.plan.layout import Layout, Vector
from upstander_detector.files.clean import Example
from upstander_detector.load import shared_model
from upstander_detector.local.features import features, with_features
from upstander_detector.local.regression import Problem, cross_validated, validated
from upstander_detector.model import starters
from upstander_detector.model.heads.personal import personal_inputs, relabelled
from upstander_detector.model.ops import NumpyOps
from upstander_detector.model.personal_folder import About, Personal
from upstander_detector.model.stored import Network
from upstander_detector.model.targets import Targets
from upstander_detector.scorer import Scorer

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
    """The model that a personal one adds to. It reads each text once."""

    scorer: Scorer
    memory: float = 0.0
    """How far, in logits, a message that it was trained on has pulled its own verdict."""
    _read: dict[str, tuple[NDArray[np.float32], NDArray[np.float64]]] = field(default_factory=dict)

    @classmethod
    def shared(cls, plan: ResolvedPlan, vector: Vector) -> "Start":
        """Privacy fixes one message's pull as a share of the noise, and the heads are mostly noise.

        Without noise or linear heads there is no such measure, and the pull is taken to be none.
        """
        share = plan.sites_per_round / plan.federation.clients
        linear = plan.model.head == "linear" and plan.optimiser == "sgd" and plan.rounds("heads")
        noise = linear and noise_level(plan, plan.resolved.noise, "heads", share)
        spread = float(vector[: Layout(plan.resolved.tensors).trained("heads")].std())
        return cls(Scorer(shared_model(plan, vector)), _PULL * spread / noise if noise else 0.0)

    @classmethod
    def starter(cls, source: str, revision: str | None, examples: Sequence[Example]) -> "Start":
        return cls(Scorer(with_features(source, revision, [e.text for e in examples])))

    @property
    def network(self) -> Network:
        weights = self.scorer.stored.weights
        assert isinstance(weights, Network)
        return weights

    def problem(self, examples: Sequence[Example], labelling: Labelling) -> Problem:
        texts = [example.under(self.scorer.rules.reading).text for example in examples]
        if new := [text for text in dict.fromkeys(texts) if text not in self._read]:
            self._read.update(zip(new, zip(*features(self.scorer, new), strict=True), strict=True))
        read, logits = map(np.array, zip(*map(self._read.__getitem__, texts), strict=True))
        ops, model, labels = NumpyOps(), self.network.architecture.model, labelling.labels
        prior = relabelled(ops, model, logits, labels, labelling.harmless)
        inputs = personal_inputs(ops, [read], prior.astype(np.float32), len(labels))
        return Problem(inputs, prior, labelling.targets)


def starts(
    shared: tuple[ResolvedPlan, Vector] | str, examples: Sequence[Example]
) -> dict[StartName, Start]:
    """From a shared model and the starter under it, or from a starter's name or folder."""
    if isinstance(shared, str):
        return {"starter": Start.starter(shared, None, examples)}
    model = shared[0].model
    source = starters.among(model.members) or starters.DEFAULT
    own = Start.starter(source, model.revisions.get(source), examples)
    return {"starter": own, "shared": Start.shared(*shared)}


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
        return seen.as_if_unseen(start.memory, calm, start.network.architecture.model.harm_weight)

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
    assert start.network.plan
    return Personal(about, start.network.plan, start.network.vector, correction)
