"""Fitting a site's own model, from whichever start suits its messages better."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.unit import open_position
from upstander_detector.evaluation.calibration import logarithms
from upstander_detector.files.clean import Example
from upstander_detector.local import lessons
from upstander_detector.local.check import Comparison, Truth, check, knows_abuse
from upstander_detector.local.lbfgs import Values
from upstander_detector.local.public import anchors, probes
from upstander_detector.local.regression import VARIANCES, Problem, Trial, cross_validated
from upstander_detector.local.sampling import looks_queued
from upstander_detector.local.start import Labelling, Start
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import About, Personal, StartName

__all__ = ["Fitted", "Labelling", "Start", "StartName", "personalise", "renewed", "starts"]

MOST_ROWS = 30_000
"""More would add little to a linear correction, and each takes some kilobytes."""
_MOST_VALIDATED = 3000
# An earlier model is fitted afresh only if this share of its messages are still at hand.
_STILL_THERE = 0.9
_FEWEST_TO_REPLACE = 200

# These were chosen by replaying corpora as streams, as benchmarks/learning.py does.
_ANCHOR_WEIGHTS = {"ordinary": 1.0, "abuse": 1.0, "threat": 3.0}
_SAMPLE_POWER = 0.5
"""A message that the queue seldom shows stands for many, but in full it would be mostly noise."""
_QUEUE_VARIANCES = (3.0, 10.0, 30.0)
"""A queue's few abusive messages are too few for cross-validation to see a small gain."""
_MOST_LESSONS, _FEW_LESSONS = 60, 20
_LESSON_WEIGHT, _TWIN_WEIGHTS, _OTHERS_WEIGHT = 3.0, (2.0, 1.0, 2.0), 0.1
_LESSON_VARIANCES = 30.0, 10.0, 3.0


@dataclass(frozen=True)
class Fitted(Personal):
    comparison: Comparison
    """With the model that it was fitted to replace."""
    validated: Sequence[Example]
    unseen: Values
    """The scores of those examples, each by a fit that did not learn from it."""
    truth: Truth


def starts(
    shared: tuple[ResolvedPlan, Vector] | str, examples: Sequence[Example]
) -> dict[StartName, Start]:
    """From a shared model and the starter under it, or from a starter's name or folder."""
    if isinstance(shared, str):
        return {"starter": Start.starter(shared, None, examples)}
    model = shared[0].model
    source = starters.under(model.members, model.revisions) or starters.DEFAULT
    own = Start.starter(source, model.revisions.get(source), examples)
    return {"starter": own, "shared": Start.shared(*shared, len(examples))}


def personalise(
    candidates: dict[StartName, Start],
    examples: Sequence[Example],
    labelling: Labelling,
    shared_run: str | None = None,
) -> Fitted:
    """The best fit that passes the check against the last of the candidates, which answers now.

    Guarantee: there always is one, since that candidate with no correction is tried too.
    """
    places = np.array([open_position(f"fold {example.identity}") for example in examples])
    undecided = np.array([example.identity not in labelling.chances for example in examples])
    rows = np.lexsort((places, undecided))[:MOST_ROWS]
    rows = rows[places[rows].argsort()]
    examples, labelling = [examples[row] for row in rows], labelling.of(rows)

    fits = {name: _Fit(start, examples, labelling) for name, start in candidates.items()}
    answering = [*fits.values()][-1]
    losses = {name: fit.mean_loss(fit.trials[0]) for name, fit in reversed(fits.items())}
    ranked = sorted(losses, key=losses.__getitem__)
    for name, trial in ((key, each) for key in ranked for each in fits[key].trials):
        fit = fits[name]
        if answering.against(fit, trial, None).passed:
            correction = fit.correction(trial.variance)
            if answering.against(fit, trial, correction).passed:
                break
    taught = (fit.taught(correction, variance) for variance in _LESSON_VARIANCES if fit.lessons)
    correction = next((c for c in taught if answering.against(fit, trial, c).passed), correction)

    network = fit.start.network
    assert network.plan
    about = About(
        labels=labelling.labels,
        harmless=labelling.harmless,
        rows=len(examples),
        decisions=sum(example.identity in labelling.chances for example in examples),
        start=name,
        freedom=trial.variance or _LESSON_VARIANCES[0] * bool(correction.any()),
        losses={str(start): loss for start, loss in losses.items()},
        shared_run=shared_run,
    )
    earlier = 0 if fit.start.correction is None else fit.start.correction
    return Fitted(
        about,
        network.plan,
        network.vector,
        (earlier + correction).astype(np.float32),
        _marks(examples, labelling),
        answering.against(fit, trial, correction),
        examples[:_MOST_VALIDATED],
        trial.scores,
        fit.truth,
    )


def continued(
    previous: Personal, start: Start, examples: Sequence[Example], labelling: Labelling
) -> Personal:
    """Adds to `previous`, which `start` runs, what the examples that are new to it teach."""
    new = np.flatnonzero(~np.isin(_marks(examples, labelling), previous.marks))
    if not len(new):
        return previous
    was = previous.about
    fitted = personalise(
        {was.start: start}, [examples[row] for row in new.tolist()], labelling.of(new)
    )
    now = fitted.about
    totals = {"rows": was.rows + now.rows, "decisions": was.decisions + now.decisions}
    about = was.model_copy(update=totals | {"freedom": max(was.freedom, now.freedom)})
    return replace(fitted, about=about, marks=np.union1d(previous.marks, fitted.marks))


def renewed(
    previous: Personal, fresh: Fitted, examples: Sequence[Example], labelling: Labelling
) -> Personal:
    """What answers after `previous`, with no step back: `fresh`, which was fitted to the examples
    alone, or else `previous` with what they add.

    If the messages that `previous` learnt from have gone, `fresh` must be clearly the better.
    """
    if (previous.about.labels, previous.about.harmless) != (labelling.labels, labelling.harmless):
        return fresh
    start, marks = Start.personal(previous), _marks(examples, labelling)
    known = np.isin(marks, previous.marks)
    # One that names none of its messages was stored by an earlier release.
    count = known.sum() if len(previous.marks) else len(examples)
    kept = count >= _STILL_THERE * min(previous.about.rows, MOST_ROWS)
    if kept and not len(previous.marks):
        return fresh
    learnt = {e.identity for e, seen in zip(examples, known, strict=True) if seen}
    new = np.array([example.identity not in learnt for example in fresh.validated])
    old = start.unlabelled([example.row.text for example in fresh.validated], labelling)
    before, after = (start.answers(old, scores).among(new) for scores in (None, fresh.unseen))
    truth = fresh.truth.among(new)
    if kept:
        wins = check((before, after, truth), None).passed
    else:
        wins = (
            new.sum() >= _FEWEST_TO_REPLACE and "auc" in check((after, before, truth), None).worse
        )
    if wins:
        return fresh
    return continued(previous, start, examples, labelling).beside(fresh.about.shared_run)


class _Fit:
    """One start, on examples that come shuffled."""

    def __init__(self, start: Start, examples: Sequence[Example], labelling: Labelling) -> None:
        self.start, self.examples, self.labelling = start, examples, labelling
        self.probes = start.unlabelled(probes().texts, labelling)
        self.anchors = start.unlabelled(anchors().texts, labelling).anchored(
            np.array([_ANCHOR_WEIGHTS[kind] for kind in anchors().kinds])
            * knows_abuse(self.start.answers(self.probes))
        )
        chances = [labelling.chances.get(example.identity, 1) for example in examples]
        self.stands_for = 1 / np.array([chance or 1 for chance in chances])
        own = self._problem(min(len(examples), _MOST_VALIDATED))
        decided = np.mean([example.identity in labelling.chances for example in examples])
        harm = own.scores()[:, ~own.calm].sum(1)[(own.harm == 0) & ~own.doubted]
        self.queued = self.anchors.weights.any() and (
            decided > 0.5 or looks_queued(harm, start.thresholds.review)
        )
        self.own = self._balanced(own)

    @cached_property
    def trials(self) -> list[Trial]:
        """The best first, and last the start as it is."""
        if not self.queued:
            return list(cross_validated(self.own, self.anchors, VARIANCES))[::-1]
        moved = list(cross_validated(self.own, self.anchors, _QUEUE_VARIANCES))
        return [*moved[::-1], *cross_validated(self.own, self.anchors, [0.0])]

    def mean_loss(self, trial: Trial) -> float:
        """With the two sides counting equally, so that it is the same measure for every start."""
        sides = [self.truth.weights * side for side in (self.truth.harmful, self.truth.harmless)]
        weights = np.zeros(len(self.own))
        if all(side.any() for side in sides):
            weights += sum(side / side.mean() / 2 for side in sides)
        level = replace(self.own, weights=weights)
        return level.loss(logarithms(trial.scores))[0] / len(level)

    @cached_property
    def truth(self) -> Truth:
        own = self.own
        return Truth.of(own.targets == 1, own.calm, self.stands_for[: len(own)] ** _SAMPLE_POWER)

    @cached_property
    def lessons(self) -> list[int]:
        """The examples that moderators gave. Of many, those that teach a word."""
        given = [i for i, e in enumerate(self.examples) if self._is_given(e)]
        if len(given) > _FEW_LESSONS:
            words = [word for side in self._sides(given) for word in lessons.local_words(side)]
            given = [i for i in given if lessons.has_any(self.examples[i].text, words)]
        return given[:_MOST_LESSONS] if self.anchors.weights.any() else []

    def against(self, other: "_Fit", trial: Trial, correction: Values | None) -> Comparison:
        """Another's trial beside this start as it is. With a correction, on the probes too."""
        own = self.start.answers(self.own), other.start.answers(other.own, trial.scores)
        public = (
            None
            if correction is None
            else (
                self.start.answers(self.probes),
                other.start.answers(other.probes, other.probes.scores(correction)),
            )
        )
        return check((*own, self.truth), public)

    def correction(self, variance: float) -> Values:
        whole = len(self.examples) == len(self.own) or not variance
        own = self.own if whole else self._balanced(self._problem(len(self.examples)))
        return (own + self.anchors).fit(variance)

    def taught(self, correction: Values, variance: float) -> Values:
        """With the lessons learnt in full, and all else kept as `correction` has it."""
        given = [self.examples[row] for row in self.lessons]
        told = self.start.problem(given, self.labelling.of(self.lessons)).corrected(correction)
        kept = self.anchors.corrected(correction).anchored(self.anchors.weights)
        others = np.array([not self._is_given(e) for e in self.examples[: len(self.own)]])
        problem = kept + self.own[others].corrected(correction).anchored(_OTHERS_WEIGHT)
        twins = lessons.twins(*self._sides(self.lessons))
        for texts, harm, weight in zip(twins, (1, 0, None), _TWIN_WEIGHTS, strict=True):
            if texts:
                alike = self.start.unlabelled(texts, self.labelling).anchored(weight)
                alike = alike if harm is None else replace(alike, harm=0 * alike.harm + harm)
                problem += alike.corrected(correction)
        problem += replace(told, weights=_LESSON_WEIGHT * told.weights)
        return correction + problem.fit(variance)

    def _is_given(self, example: Example) -> bool:
        return self.labelling.chances.get(example.identity, 1) is None

    def _sides(self, rows: Sequence[int]) -> tuple[list[str], list[str]]:
        calm = (self.labelling.targets[:, self.own.calm] == 1).any(1)
        harmful, harmless = ([self.examples[i].text for i in rows if calm[i] == c] for c in (0, 1))
        return harmful, harmless

    def _problem(self, rows: int) -> Problem:
        seen = self.start.problem(self.examples[:rows], self.labelling.of(range(rows)))
        harm_weight = self.start.network.architecture.model.harm_weight
        return seen.as_if_unseen(self.start.memory, harm_weight)

    def _balanced(self, problem: Problem) -> Problem:
        return problem.balanced(self.stands_for[: len(problem)] ** _SAMPLE_POWER, not self.queued)


def _marks(examples: Sequence[Example], labelling: Labelling) -> NDArray[np.uint32]:
    """A hash of each message with its label, so that one which is relabelled counts as new."""
    keys = (
        e.identity.encode() + row.tobytes()
        for e, row in zip(examples, labelling.targets, strict=True)
    )
    return np.frombuffer(b"".join(hashlib.sha256(key).digest()[:4] for key in keys), "<u4")
