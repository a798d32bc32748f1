"""A personal model from moderators' decisions alone, fitted again as more of them come in."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_common.formats.model_folder import load_model
from upstander_common.unit import message_unit
from upstander_detector.evaluation.calibration import ROUNDING, Calibration, CalibrationFile
from upstander_detector.files.clean import clean
from upstander_detector.files.labels import ANY_OF
from upstander_detector.files.table import Row
from upstander_detector.load import personal_model, read_model
from upstander_detector.local import lessons
from upstander_detector.local.check import Answers
from upstander_detector.local.labels import meanings
from upstander_detector.local.personal import Fitted, continued, personalise
from upstander_detector.local.start import Labelling, Start
from upstander_detector.local.thresholds import Rates
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import Personal
from upstander_detector.scorer import Scorer

_FEWEST_IN_STREAM = 100
# However few messages a refit doubts, its threshold stays above this share of the base model's.
_LOWEST_REVIEW = 0.25


class Decision(Protocol):
    """A stored correction is one."""

    @property
    def text(self) -> str: ...

    @property
    def labels(self) -> Collection[str]:
        """The message has any one of them."""

    @property
    def chance(self) -> float | None:
        """How likely the queue was to show it. None for an example that a moderator gave."""


@dataclass(frozen=True)
class Refit:
    model: Fitted
    calibration: CalibrationFile | None
    """The base model's error rates, if the site had chosen any."""
    thresholds: Calibration
    cleared_words: Sequence[str]
    """Those that moderators' examples showed to be harmless."""


class Learner:
    """Each fit starts from the base model, so a decision that is undone leaves no trace. The
    learner remembers what it has read, so only new messages cost any time.
    """

    def __init__(self, base: Path) -> None:
        self._stored, self._run = read_model(base), None
        self._personal = Personal.read(base) if self._stored.kind == "personal" else None
        if self._stored.kind == "export":
            raise UpstanderError("an export cannot learn. Give the model that it came from.")
        if self._personal:
            self._start = Start.personal(self._personal)
        elif self._stored.kind == "shared":
            self._start, self._run = Start(Scorer(self._stored)), load_model(base)[0].resolved.run
        else:
            self._start = Start.starter(starters.name_of(base), None, [])
        self._rates = Rates.of(base)

    def answers(self, texts: Sequence[str], refit: Refit | None = None) -> Answers:
        """By the base model or by a refit, each at its thresholds. A message is read only once."""
        labels = Labelling(self._stored.labels, self._stored.harmless, np.zeros((0, 0), np.int8))
        problem, earlier = self._start.unlabelled(texts, labels), self._start.correction
        added = refit.model.correction - (0 if earlier is None else earlier) if refit else None
        own = self._rates.detector.calibration if self._rates else self._start.thresholds
        thresholds = refit.thresholds if refit else own
        return Answers.from_scores(problem.scores(added), problem.doubted, problem.calm, thresholds)

    def at_same_workload(self, refit: Refit, stream: Sequence[str]) -> Refit:
        """A refit doubts less, so at the base model's threshold it would queue less abuse too.
        This lowers it until as many of a `stream` of the site's messages reach it.

        A site's own error rates are kept instead, and so is the work that clearing a word saves.
        """
        texts = [text for text in stream if not lessons.has_any(text, refit.cleared_words)]
        if refit.calibration or len(texts) < _FEWEST_IN_STREAM:
            return refit
        review = self._start.thresholds.review
        if not (count := int((self.answers(texts).harm >= review).sum())):
            return refit
        matched = float(np.sort(self.answers(texts, refit).harm)[-count]) - ROUNDING
        lowered = {"review": min(max(matched, _LOWEST_REVIEW * review), review)}
        return replace(refit, thresholds=refit.thresholds.model_copy(update=lowered))

    def learn(self, newest_first: Iterable[Decision]) -> Refit | None:
        """The result has passed the check against the base model. None if nothing was learnt."""
        latest: dict[str, Decision] = {}
        for decision in newest_first:
            latest.setdefault(message_unit(decision.text), decision)
        meant = meanings(self._stored, {label for d in latest.values() for label in d.labels})
        rows = (
            Row(0, d.text, ANY_OF.join(sorted({n for k in d.labels for n in meant.get(k, ())})))
            for d in latest.values()
        )
        labels, harmless = self._stored.labels, self._stored.harmless
        if not (examples := clean(rows, harmless=harmless).examples):
            return None
        targets = np.array([[label in e.labels for label in labels] for e in examples], np.int8)
        labelling = Labelling(labels, harmless, targets, {k: d.chance for k, d in latest.items()})
        if self._personal:
            model = continued(self._personal, self._start, examples, labelling)
            moved = not np.array_equal(model.correction, self._personal.correction)
        else:
            start = {"shared": self._start} if self._run else {"starter": self._start}
            model = personalise(start, examples, labelling, self._run)  # type: ignore[arg-type]
            moved = bool(model.correction.any())
        if not (moved and isinstance(model, Fitted)):
            return None
        rates = self._rates
        carried = rates and rates.carried(Scorer(personal_model(model)), model)
        stored = CalibrationFile.of(carried, None, rates.sample) if rates and carried else None
        given = (d for d in latest.values() if d.chance is None)
        cleared = lessons.local_words([d.text for d in given if {*d.labels} <= {*harmless}])
        return Refit(model, stored, carried or self._start.thresholds, cleared)
