"""A site's error rates, carried from the model that it calibrated to the next one that answers."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import MODEL, PERSONAL
from upstander_detector.detector import Detector
from upstander_detector.evaluation.calibration import (
    ROUNDING,
    Calibration,
    Sample,
    harm_of,
    logarithms,
    read_calibration,
    tempered,
)
from upstander_detector.files.clean import clean
from upstander_detector.files.header import Columns, Rename
from upstander_detector.files.table import Row, Table
from upstander_detector.local.check import Answers, Flags, check
from upstander_detector.local.personal import Fitted
from upstander_detector.local.public import probes
from upstander_detector.scorer import Scorer

Values = NDArray[np.float64]

_FEWEST = 20
_TEMPERATURES = np.geomspace(0.05, 20, 121)

_log = logging.getLogger("upstander.calibration")


class Labelled(NamedTuple):
    texts: Sequence[str]
    harmful: Flags


class Judged(NamedTuple):
    """A model's scores with no calibration, and which messages it sends to a person regardless."""

    scores: Values
    doubted: Flags

    @classmethod
    def of(cls, model: Scorer, texts: Sequence[str]) -> Self:
        verdicts = Detector(model, Calibration(model="", review=1, flag=1)).predict(texts)
        scores = np.reshape([list(v.scores.values()) for v in verdicts], (-1, len(model.labels)))
        return cls(scores, np.array([v.action == "review" for v in verdicts], bool))


@dataclass(frozen=True)
class Rates:
    """The model that answers with the site's thresholds, and the file that set them."""

    detector: Detector
    sample: Sample | None
    messages: Labelled | None

    @classmethod
    def of(cls, folder: Path, erased: Callable[[Row], bool] = lambda _: False) -> Self | None:
        """None if the model in `folder` has no calibration."""
        places = [folder, *[folder.parent / MODEL] * (folder.name == PERSONAL)]
        stored = next(filter(None, map(read_calibration, places)), None)
        if not stored or not (detector := Detector.load(folder)).calibrated:
            return None
        return cls(detector, stored.sample, _read(stored.sample, erased))

    def carried(self, model: Scorer, own: Labelled | Fitted | None = None) -> Calibration | None:
        """Thresholds at which `model` flags as many harmless messages, and allows as many harmful
        ones. On the file that set them, that keeps their certainty. If it has gone, the site's
        `own` messages stand in, and the bundled ones for a side of which it has too few.
        """
        if not model.harmless:
            return None
        if self.messages or not isinstance(own, Fitted):
            given = self.messages or (own if isinstance(own, Labelled) else None)
            texts, harmful = given or ([], np.zeros(0, bool))
            scores = Judged.of(model, texts).scores
        else:
            clear = own.truth.harmful | own.truth.harmless
            texts = [e.row.text for e, kept in zip(own.validated, clear, strict=True) if kept]
            harmful, scores = own.truth.harmful[clear], own.unseen[clear]
        public, lacking = probes(), [s for s in (True, False) if (harmful == s).sum() < _FEWEST]
        if len(extra := np.flatnonzero(np.isin(public.harmful, lacking) & (not self.messages))):
            added = [public.texts[row] for row in extra]
            texts, harmful = [*texts, *added], np.append(harmful, public.harmful[extra])
            scores = np.concatenate([scores, Judged.of(model, added).scores])
        before, calm = Answers.of(self.detector, texts).harm, np.isin(model.labels, model.harmless)
        temperature, was = _temperature(scores, calm, harmful), self.detector.calibration
        after = harm_of(tempered(scores, temperature), calm)
        flag = min(_matched(was.flag, before[~harmful], after[~harmful]) + ROUNDING, 1)
        review = max(_matched(was.review, before[harmful], after[harmful]) - ROUNDING, 0)
        name = model.stored.fingerprint
        found = Calibration(
            model=name, temperature=temperature, review=min(review, flag), flag=flag
        )
        return checked(model, found, after, harmful)


def checked(model: Scorer, calibration: Calibration, harm: Values, harmful: Flags) -> Calibration:
    """The nearest thresholds that pass the check against the model's own. `harm` is that of the
    messages which set them, and the share of those that are misjudged is accepted.

    Guarantee: `flag` only rises and `review` only falls, so the chosen error rates still hold.
    """
    calm, public = np.isin(model.labels, model.harmless), Judged.of(model, probes().texts)
    before = Answers.from_scores(*public, calm, Detector(model).calibration)
    accepted = {
        "ordinary_flagged": float((harm[~harmful] >= calibration.flag).mean()),
        "abuse_allowed": float((harm[harmful] < calibration.review).mean()),
    }
    while True:
        after = Answers.from_scores(*public, calm, calibration)
        if not (worse := check(None, (before, after), accepted).worse):
            return calibration
        if "ordinary_flagged" in worse:
            change = {"flag": min(float(after.harm[after.flagged].min()) + ROUNDING, 1)}
        else:
            change = {"review": max(float(after.harm[after.allowed].max()) - ROUNDING, 0)}
        if (stricter := calibration.model_copy(update=change)) == calibration:
            return calibration
        calibration = stricter


def _read(sample: Sample | None, erased: Callable[[Row], bool]) -> Labelled | None:
    if sample is None:
        return None
    renames = tuple(Rename("", old, new) for old, new in sample.renames.items())
    columns = Columns(sample.text, sample.label, None, sample.encoding, renames)
    harmful, harmless = set(sample.harmful), set(sample.harmless)
    try:
        table = Table(Path(sample.path), columns, announce=False)
        examples = clean((row for row in table if not erased(row)), harmless=harmless).examples
    except (UpstanderError, OSError):
        examples = []
    rows = [e.row for e in examples if e.labels <= harmful or e.labels <= harmless]
    sides = np.array([row.labels <= harmful for row in rows], bool)
    if sides.any() and not sides.all():
        return Labelled([row.text for row in rows], sides)
    _log.warning(
        "%s set this site's thresholds, and can no longer be read. Their error rates are carried "
        "over on other messages, which is less sure. Run upstander calibrate again.",
        sample.path,
    )
    return None


def _matched(threshold: float, before: Values, after: Values) -> float:
    """The harm with the same rank in `after`. Past either end, it is as far out in log-odds."""

    def log_odds(harm: Values) -> Values:
        return logarithms(harm) - logarithms(1 - harm)

    old, new = log_odds(np.sort(before)), log_odds(np.sort(after))
    place = log_odds(np.array([threshold]))[0]
    moved = np.interp(place, old, new) + place - np.clip(place, old[0], old[-1])
    return float(np.exp(-np.logaddexp(0, -moved)))


def _temperature(scores: Values, calm: Flags, harmful: Flags) -> float:
    """By the likelihood of each message's side, softened as in `fit.best_temperature`."""
    softened = (harmful * len(harmful) + 0.5) / (len(harmful) + 1)

    def loss(temperature: float) -> float:
        harm = harm_of(tempered(scores, temperature), calm)
        return float(-softened @ logarithms(harm) - (1 - softened) @ logarithms(1 - harm))

    return float(min(_TEMPERATURES, key=loss))
