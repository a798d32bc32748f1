"""A starter, a trained model or an export of either, on this machine alone."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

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
    unfitted,
)
from upstander_detector.explain.lime import lime, r2_of
from upstander_detector.explain.words import Passage, Word
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.repair import readable
from upstander_detector.model import starters
from upstander_detector.model.cores import shared_out
from upstander_detector.model.manifest import is_export, read_manifest
from upstander_detector.model.stored import read_stored, with_torch
from upstander_detector.text.language import reads_as
from upstander_detector.text.normalise import normalise
from upstander_detector.torch.device import GPUS, chosen_device

if TYPE_CHECKING:
    from upstander_detector.onnx.exported import Exported
    from upstander_detector.onnx.scorer import Fused
    from upstander_detector.torch.scorer import Trained

Model: TypeAlias = "Fused | Trained | Exported"

METHODS = ("lime", "ig")

# Lower than a harm's, because a moderator's minute costs less than a call for help unread.
SELF_HARM_REVIEW = 0.35
_BATCH_MESSAGES = 512
_BATCH_CHARACTERS = 100_000


@dataclass(frozen=True)
class Verdict:
    """`harm` is 1 less the harmless labels' scores, and `flagged` compares it to the threshold.

    `confidence` is the probability of `label`. `action` is "flag" exactly when `flagged` is true.
    `attributes` are independent of each other, and empty for a model that has no starter.
    """

    label: str
    scores: dict[str, float]
    harm: float
    flagged: bool
    confidence: float
    action: Action
    in_language: bool
    attributes: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Explanation:
    """Weights are in log-odds of `label`, which is the verdict's or else the attribute asked for.
    `r2` is how well they predict the effect of removing words, on removals that they were not
    fitted to. Only "ig" has a `completeness_error`.
    """

    label: str
    r2: float
    words: list[Word]
    completeness_error: float | None = None


class Detector:
    """`Detector.load().predict(texts)`. One instance can be shared between threads."""

    def __init__(self, model: Model, calibration: Calibration | None = None) -> None:
        self._model = model
        self.labels: tuple[str, ...] = model.labels
        self.harmless: tuple[str, ...] = model.harmless
        self.attributes: tuple[str, ...] = model.attributes
        self.languages: tuple[str, ...] = model.languages
        self.calibration = calibration or unfitted(model.fingerprint, model.threshold)

    @classmethod
    def load(cls, folder: str | os.PathLike[str] | None = None) -> "Detector":
        """Opens a model folder, an export, or a starter by its name, with the site's calibration
        if it has one. The default is the English starter.
        """
        path = starters.folder_of(folder)
        model = open_model(path)
        return cls(model, load_calibration(path, model.fingerprint) or model.calibration)

    def predict(self, texts: Iterable[str] | str) -> list[Verdict]:
        """A verdict for each text, less its markup, in order. A lone string counts as one text."""
        verdicts: list[Verdict] = []
        for batch in _batches([texts] if isinstance(texts, str) else texts):
            size = self._model.together
            parts = [batch[start : start + size] for start in range(0, len(batch), size)]
            verdicts += chain.from_iterable(shared_out(self._verdicts, parts))
        return verdicts

    def explain(self, text: str, method: str = "lime", attribute: str | None = None) -> Explanation:
        """Word weights by "lime" or "ig", for the verdict's label or for an attribute. In a long
        message they cover the window that gave that score.
        """
        if method not in METHODS:
            raise UpstanderError(f"the method must be {' or '.join(METHODS)}, not {method!r:.40}.")
        self._check(attribute)
        normalised = normalise(_checked(text))
        if not normalised.text:
            raise UpstanderError("the message is empty, so there is nothing to explain.")
        found = self._model.scores([normalised.text])
        if attribute is None:
            output, window = int(found.scores[0].argmax()), found.windows[0]
        else:
            place = self.attributes.index(attribute)
            output, window = len(self.labels) + place, found.attribute_windows[0][place]
        name, passage = attribute or self.labels[output], Passage(text, normalised, window)
        score, error = partial(self._log_odds, output), None
        if not passage.size:
            return Explanation(name, 0.0, [], 0.0 if method == "ig" else None)
        if method == "ig":
            weights, error = self._model.gradients(passage, output, self.calibration.temperature)
            r2 = r2_of(weights, passage, score)
        else:
            weights, r2 = lime(passage, score)
        return Explanation(name, r2, passage.words(weights), error)

    def _check(self, attribute: str | None) -> None:
        if attribute is not None and not self.attributes:
            raise UpstanderError("this model was not built on a starter, so it has no attributes.")
        if attribute not in (None, *self.attributes):
            raise UpstanderError(
                f"the attribute must be one of {', '.join(self.attributes)}, not {attribute!r:.40}."
            )

    def _log_odds(self, output: int, texts: Sequence[str]) -> NDArray[np.float64]:
        found = self._model.scores(texts)
        if output >= len(self.labels):
            return found.attributes[:, output - len(self.labels)]
        scores = tempered(found.scores, self.calibration.temperature)
        return logarithms(scores[:, output]) - logarithms(np.delete(scores, output, 1).sum(1))

    def _verdicts(self, texts: Sequence[str]) -> list[Verdict]:
        normalised, verdicts = [normalise(readable(text)).text for text in texts], []
        found, harmless = self._model.scores(normalised), np.isin(self.labels, self.harmless)
        rows = tempered(found.scores, self.calibration.temperature)
        chances = np.exp(-np.logaddexp(0, -found.attributes))
        # No empty message was trained on, and none can hurt.
        empty = [not text for text in normalised]
        chances[empty] = 0
        if self.harmless:
            rows[empty] = harmless / harmless.sum()
        for i, harm in enumerate(harm_of(rows, harmless).tolist()):
            scores = dict(zip(self.labels, rows[i].tolist(), strict=True))
            attributes = dict(zip(self.attributes, chances[i].tolist(), strict=True))
            label, action = self.labels[int(rows[i].argmax())], self.calibration.action(harm)
            if action == "allow" and attributes.get("self_harm", 0) >= SELF_HARM_REVIEW:
                action = "review"
            known = reads_as(normalised[i], self.languages)
            flagged = action == "flag"
            verdicts.append(
                Verdict(label, scores, harm, flagged, scores[label], action, known, attributes)
            )
        return verdicts


def check_model(folder: Path) -> None:
    """Refuses a wrong folder, without loading any member."""
    (read_manifest if is_export(folder) else read_stored)(folder)


def open_model(folder: Path) -> Model:
    """By the fused graph, unless a GPU was asked for or the graph has no counterpart for it."""
    from upstander_detector.model.checkpoint import NeedsTorchError
    from upstander_detector.onnx.exported import Exported
    from upstander_detector.onnx.scorer import Fused

    device = chosen_device()
    if is_export(folder):
        if device in GPUS:
            raise UpstanderError(f"an export runs on the CPU. For {device}, give its original.")
        return Exported(folder)
    stored = read_stored(folder)
    if device in GPUS:
        return with_torch(stored, f"--device {device}")
    try:
        return Fused(stored)
    except NeedsTorchError as reason:
        purpose = f"{reason}, so {folder}"
    return with_torch(stored, purpose)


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


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise UpstanderError(f"a message must be a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise UpstanderError(
            f"a message has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    return text
