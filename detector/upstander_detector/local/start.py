"""The model that a personal one adds to, and what it makes of a site's messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import noise_level
from upstander_common.plan.layout import Layout, Vector
from upstander_common.plan.newton import Newton
from upstander_detector.evaluation.calibration import Calibration, logarithms
from upstander_detector.files.clean import Example
from upstander_detector.load import personal_model, shared_model
from upstander_detector.local.check import Answers
from upstander_detector.local.features import with_features
from upstander_detector.local.lbfgs import Values
from upstander_detector.local.regression import Problem
from upstander_detector.model.heads.personal import personal_inputs, relabelled
from upstander_detector.model.ops import NumpyOps
from upstander_detector.model.personal_folder import Personal
from upstander_detector.model.stored import Network
from upstander_detector.model.targets import Targets
from upstander_detector.model.verdict import Logits, sigmoid
from upstander_detector.scorer import Scorer
from upstander_detector.text.readings import read

# At this, trained messages had the loss that they had under a model that never saw them.
_PULL = 0.8
_BATCH = 256


@dataclass(frozen=True)
class Labelling:
    """A personal model's labels, and what each of a site's examples says of them."""

    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    targets: Targets
    chances: Mapping[str, float | None] = field(default_factory=dict)
    """By identity, for moderators' decisions: how likely the queue was to show the message. It is
    None for an example that they gave of their own accord."""

    def of(self, rows: Sequence[int] | NDArray[np.int64]) -> Self:
        return replace(self, targets=self.targets[rows])


class _Read(NamedTuple):
    features: NDArray[np.floating]
    """Of the deciding window."""
    logits: NDArray[np.float64]
    doubted: bool


@dataclass(frozen=True)
class Start:
    """It reads each text once."""

    scorer: Scorer
    memory: float = 0.0
    """How far, in logits, a message that it was trained on has pulled its own verdict."""
    correction: Vector | None = None
    """What an earlier personal model has added already."""
    _read: dict[str, _Read] = field(default_factory=dict)

    @classmethod
    def shared(cls, plan: ResolvedPlan, vector: Vector, own_rows: int) -> Self:
        """In a public basis one message's pull is known, if the other sites are of this one's size.

        Otherwise privacy fixes it as a share of the noise, and the heads are mostly noise.
        Without noise or linear heads there is no such measure, and the pull is taken to be none.
        """
        share = plan.sites_per_round / plan.federation.clients
        if plan.model.public_basis:
            newton = Newton(plan, "heads", own_rows * plan.sites_per_round)
            return cls(Scorer(shared_model(plan, vector)), newton.influence())
        linear = plan.model.head == "linear" and plan.optimiser == "sgd" and plan.rounds("heads")
        noise = linear and noise_level(plan, plan.resolved.noise, "heads", share)
        spread = float(vector[: Layout(plan.resolved.tensors).trained("heads")].std())
        return cls(Scorer(shared_model(plan, vector)), _PULL * spread / noise if noise else 0.0)

    @classmethod
    def starter(cls, source: str, revision: str | None, examples: Sequence[Example]) -> Self:
        return cls(Scorer(with_features(source, revision, [e.text for e in examples])))

    @classmethod
    def personal(cls, personal: Personal) -> Self:
        model, base = personal.plan.model, Network.of(personal.plan, personal.base)
        task = {"labels": model.labels, "harmless": model.harmless_labels}
        stored = replace(personal_model(personal), weights=base, **task)  # type: ignore[arg-type]
        return cls(Scorer(stored), correction=personal.correction)

    @property
    def network(self) -> Network:
        weights = self.scorer.stored.weights
        assert isinstance(weights, Network)
        return weights

    def answers(self, problem: Problem, scores: Values | None = None) -> Answers:
        """At the model's own thresholds, with the problem's scores or with others."""
        scores = problem.scores() if scores is None else scores
        return Answers.from_scores(scores, problem.doubted, problem.calm, self.thresholds)

    @property
    def thresholds(self) -> Calibration:
        """The model's own."""
        flag = self.scorer.stored.threshold
        return Calibration(model="", review=self.scorer.rules.review_below(flag), flag=flag)

    def problem(self, examples: Sequence[Example], labelling: Labelling) -> Problem:
        texts = [example.under(self.scorer.rules.reading).text for example in examples]
        return self._problem(texts, labelling)

    def unlabelled(self, texts: Sequence[str], labelling: Labelling) -> Problem:
        normalised = [read(text, self.scorer.rules.reading).own.text for text in texts]
        any_label = np.ones((len(texts), len(labelling.labels)), np.int8)
        return self._problem(normalised, replace(labelling, targets=any_label))

    def _problem(self, normalised: Sequence[str], labelling: Labelling) -> Problem:
        new = [text for text in dict.fromkeys(normalised) if text not in self._read]
        for start in range(0, len(new), _BATCH):
            self._remember(new[start : start + _BATCH])
        features, logits, doubted = map(
            np.array, zip(*map(self._read.get, normalised), strict=True)
        )
        ops, model, labels = NumpyOps(), self.network.architecture.model, labelling.labels
        prior = relabelled(ops, model, logits, labels, labelling.harmless)
        inputs = personal_inputs(ops, [features], prior.astype(np.float32), len(labels))
        calm = np.isin(labels, labelling.harmless)
        problem = Problem.of(inputs, prior, calm, labelling.targets, doubted)
        return problem if self.correction is None else problem.corrected(self.correction)

    def _remember(self, normalised: Sequence[str]) -> None:
        scorer, rows = self.scorer, dict[str, Logits]()
        outputs = len(scorer.labels) + len(scorer.attributes)

        def logits_of(windows: Sequence[str]) -> Logits:
            both = scorer.runtime.run(windows, "features")
            rows.update(zip(windows, both[:, :-outputs], strict=True))
            return both[:, -outputs:]

        found = scorer.scores_by(logits_of, normalised)
        logits, chances = logarithms(found.scores), sigmoid(found.attributes)
        for i, text in enumerate(normalised):
            doubts = scorer.rules.doubts_in(dict(zip(scorer.attributes, chances[i], strict=True)))
            features = rows[found.windows[i]].astype(np.float32)
            self._read[text] = _Read(features, logits[i], bool(doubts))
