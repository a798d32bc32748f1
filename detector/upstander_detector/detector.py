"""A starter, a trained model or an export of either, on this machine alone."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import UpstanderError
from upstander_detector.evaluation.calibration import (
    Action,
    Calibration,
    harm_of,
    load_calibration,
    logarithms,
    tempered,
)
from upstander_detector.explain.lime import quick, r2_of, sampled
from upstander_detector.explain.words import Explanation, Part, Passage
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.model import starters
from upstander_detector.model.cores import shared_out
from upstander_detector.model.personal_folder import calibrated_starter
from upstander_detector.model.verdict import sigmoid
from upstander_detector.scorer import Scorer, open_model
from upstander_detector.text.edits import Normalised
from upstander_detector.text.language import reads_as
from upstander_detector.text.readings import read

__all__ = ["Detector", "Explanation", "Verdict"]

METHODS = ("lime", "ig")
MOST_PERTURBATIONS = 100_000

_BATCH_MESSAGES = 512
_BATCH_CHARACTERS = 100_000


@dataclass(frozen=True)
class Verdict:
    """`harm` is 1 less the harmless labels' scores, and `flagged` compares it to the threshold.

    `confidence` is the probability of `label`. `action` is "flag" exactly when `flagged` is true.
    `attributes` are independent of each other, and empty for a model that has no starter.
    `dangers` are those of them that are at the model's threshold for danger, and a message with
    any is never allowed. `accuses` is false for a message that is allowed, and for one that goes to
    a person although its author is not the bully: they may be at risk, or they quote abuse.
    `by_quotation` is true if a quotation gave it its action or a danger. The label and the harm
    are always those of the author's own words.
    """

    label: str
    scores: dict[str, float]
    harm: float
    flagged: bool
    confidence: float
    action: Action
    in_language: bool
    attributes: dict[str, float] = field(default_factory=dict)
    dangers: dict[str, float] = field(default_factory=dict)
    accuses: bool = False
    by_quotation: bool = False

    @property
    def likely(self) -> dict[str, float]:
        """The attributes worth showing, highest first. Toxicity mostly repeats the harm."""
        ranked = sorted(self.attributes.items(), key=lambda item: -item[1])
        return {n: p for n, p in ranked if n in self.dangers or (p >= 0.5 and n != "toxicity")}


class Detector:
    """`Detector.load().predict(texts)`. One instance can be shared between threads."""

    def __init__(self, model: Scorer, calibration: Calibration | None = None) -> None:
        self.model, stored = model, model.stored
        self.labels: tuple[str, ...] = stored.labels
        self.harmless: tuple[str, ...] = stored.harmless
        self.attributes: tuple[str, ...] = stored.attributes
        self.languages: tuple[str, ...] = stored.languages
        self.calibrated = calibration is not None
        """Whether the temperature and the thresholds are a site's own."""
        review = stored.rules.review_below(stored.threshold)
        own = Calibration(model=stored.fingerprint, review=review, flag=stored.threshold)
        self.calibration = calibration or own
        self._calm = np.isin(self.labels, self.harmless)

    @classmethod
    def load(cls, folder: str | os.PathLike[str] | None = None) -> "Detector":
        """Opens a model folder, an export, or a starter by its name, with the site's calibration
        if it has one. The default is the English starter.
        """
        path = starters.folder_of(folder)
        path = calibrated_starter(path) if folder in (None, starters.DEFAULT) else path
        model = open_model(path)
        return cls(
            model, load_calibration(path, model.stored.fingerprint) or model.stored.calibration
        )

    def predict(self, texts: Iterable[str] | str) -> list[Verdict]:
        """A verdict for each text, less its markup, in order. A lone string counts as one text."""
        verdicts: list[Verdict] = []
        for batch in _batches([texts] if isinstance(texts, str) else texts):
            size = self.model.runtime.together
            parts = [batch[start : start + size] for start in range(0, len(batch), size)]
            verdicts += chain.from_iterable(shared_out(self._verdicts, parts))
        return verdicts

    def explain(
        self,
        text: str,
        method: str = "lime",
        attribute: str | None = None,
        perturbations: int | None = None,
    ) -> Explanation:
        """Word weights by "lime" or "ig", for the verdict's label or for an attribute. They cover
        the part of the message that gave the verdict, or the attribute its score.

        With `perturbations`, the `lime` package draws that many, in place of our quick choice.
        """
        _check_method(method, perturbations)
        self._check(attribute)
        output, passage, part = self._deciding(_checked(text), attribute)
        name, score, error = attribute or self.labels[output], partial(self._log_odds, output), None
        if not passage.size:
            return Explanation(name, 0.0, [], 0.0 if method == "ig" else None, part)
        if method == "ig":
            weights, error = self.model.gradients(passage, output, self.calibration.temperature)
            r2 = r2_of(weights, passage, score)
        elif perturbations:
            weights, r2 = sampled(passage, score, int(perturbations))
        else:
            weights, r2 = quick(passage, score)
        return Explanation(name, r2, passage.words(weights), error, part)

    def _deciding(self, text: str, attribute: str | None) -> tuple[int, Passage, Part]:
        """Which output is to be explained, and the window that decided it."""
        message = read(text, self.model.rules.reading)
        if not message.own.text:
            raise UpstanderError("the message is empty, so there is nothing to explain.")
        found, source = self.model.scores([message.own.text]), message.own
        output = int(found.scores[0].argmax())
        part: Part = "reply" if message.quoted.text else "message"
        if message.quoted.text and self._quotation_decides(text, message.own, attribute):
            source, part = message.quoted, "quotation"
            found = self.model.scores([source.text])
        window = found.windows[0]
        if attribute is not None:
            place = self.attributes.index(attribute)
            output, window = len(self.labels) + place, found.attribute_windows[0][place]
        if window != source.text and part != "quotation":
            part = "passage"
        return output, Passage(text, source, window), part

    def _quotation_decides(self, text: str, own: Normalised, attribute: str | None) -> bool:
        """If the reply is flagged, its own words are still what a person needs to see."""
        (verdict,) = self._verdicts([text])
        if attribute is None:
            return verdict.by_quotation and not verdict.flagged
        (alone,) = self._judged([own.text])
        return (
            attribute in verdict.dangers
            and verdict.dangers[attribute] > alone.attributes[attribute]
        )

    def _check(self, attribute: str | None) -> None:
        if attribute is not None and not self.attributes:
            raise UpstanderError("this model was not built on a starter, so it has no attributes.")
        if attribute not in (None, *self.attributes):
            raise UpstanderError(
                f"the attribute must be one of {', '.join(self.attributes)}, not {attribute!r:.40}."
            )

    def _log_odds(self, output: int, texts: Sequence[str]) -> NDArray[np.float64]:
        found = self.model.scores(texts)
        if output >= len(self.labels):
            return found.attributes[:, output - len(self.labels)]
        scores = tempered(found.scores, self.calibration.temperature)
        return logarithms(scores[:, output]) - logarithms(np.delete(scores, output, 1).sum(1))

    def _verdicts(self, texts: Sequence[str]) -> list[Verdict]:
        """A quotation is scored apart. Abuse in it goes to a person, and flags nobody."""
        messages = [read(text, self.model.rules.reading) for text in texts]
        quoting = [i for i, message in enumerate(messages) if message.quoted.text]
        parts = [m.own.text for m in messages] + [messages[i].quoted.text for i in quoting]
        verdicts = self._judged(parts)
        for i, quoted in zip(quoting, verdicts[len(texts) :], strict=True):
            verdicts[i] = _quoting(verdicts[i], quoted)
        return verdicts[: len(texts)]

    def _judged(self, normalised: Sequence[str]) -> list[Verdict]:
        found = self.model.scores(normalised)
        rows = tempered(found.scores, self.calibration.temperature)
        chances = sigmoid(found.attributes)
        # No empty message was trained on, and none can hurt.
        if any(empty := [not text for text in normalised]):
            chances[empty] = 0
            rows[empty] = self._calm / self._calm.sum() if self.harmless else rows[empty]
        harms = harm_of(rows, self._calm).tolist()
        return list(map(self._verdict, normalised, rows.tolist(), harms, chances.tolist()))

    def _verdict(self, text: str, row: list[float], harm: float, chances: list[float]) -> Verdict:
        """The one rule for what is done with a message, and why."""
        scores = dict(zip(self.labels, row, strict=True))
        attributes = dict(zip(self.attributes, chances, strict=True))
        # A model with no attributes may have a label of the same name.
        risks = attributes or {label.replace("-", "_"): score for label, score in scores.items()}
        doubts, by_harm = self.model.rules.doubts_in(risks), self.calibration.action(harm)
        flagged, label = by_harm == "flag", max(scores, key=scores.__getitem__)
        needs_help = not flagged and bool(doubts - {"threat"})
        return Verdict(
            label,
            scores,
            harm,
            flagged,
            scores[label],
            "review" if doubts and not flagged else by_harm,
            reads_as(text, self.languages),
            attributes,
            self.model.rules.dangers_in(risks),
            accuses=(by_harm != "allow" or bool(doubts)) and not needs_help,
        )


def _quoting(own: Verdict, quoted: Verdict) -> Verdict:
    if quoted.action == "allow":
        return own
    worse = {n: score for n, score in quoted.dangers.items() if score > own.dangers.get(n, 0)}
    return replace(
        own,
        action="flag" if own.flagged else "review",
        attributes={name: worse.get(name, score) for name, score in own.attributes.items()},
        dangers=own.dangers | worse,
        by_quotation=own.action == "allow" or bool(worse.keys() - own.dangers.keys()),
    )


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Batches whose memory is bounded, however long the messages are."""
    batch: list[str] = []
    characters = 0
    for text in texts:
        batch.append(_checked(text))
        characters += len(text)
        if len(batch) == _BATCH_MESSAGES or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _check_method(method: str, perturbations: int | None) -> None:
    if method not in METHODS:
        raise UpstanderError(f"the method must be {' or '.join(METHODS)}, not {method!r:.40}.")
    if perturbations is None:
        return
    if method != "lime":
        raise UpstanderError("only the method lime takes a number of perturbations.")
    if not isinstance(perturbations, Integral) or not 2 <= perturbations <= MOST_PERTURBATIONS:
        raise UpstanderError(
            f"perturbations must be a whole number from 2 to {MOST_PERTURBATIONS:,}, "
            f"not {perturbations!r:.40}."
        )


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise UpstanderError(f"a message must be a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise UpstanderError(
            f"a message has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    return text
