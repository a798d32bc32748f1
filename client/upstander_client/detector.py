"""A trained model, on this machine alone."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from upstander_client.data.clean import MAX_CHARACTERS
from upstander_client.data.language import in_language
from upstander_client.data.normalise import Normalised, normalise
from upstander_client.explain.lime import Word, explain_words
from upstander_client.model.ensemble import Ensemble
from upstander_common.errors import UpstanderError
from upstander_common.layout import Vector
from upstander_common.model_folder import load_model
from upstander_common.plan import ResolvedPlan

Action = Literal["allow", "review", "flag"]

_BATCH_MESSAGES = 512
_BATCH_CHARACTERS = 100_000


@dataclass(frozen=True)
class Verdict:
    """`harm` is 1 less the harmless labels' scores, and `flagged` compares it to the threshold.

    `confidence` is the probability of `label`. `action` is "flag" exactly when `flagged` is true.
    """

    label: str
    scores: dict[str, float]
    harm: float
    flagged: bool
    confidence: float
    action: Action
    in_language: bool


@dataclass(frozen=True)
class Explanation:
    """`r2` is the share of the changes in `label`'s score that the words' weights account for."""

    label: str
    r2: float
    words: list[Word]


class Detector:
    """`Detector.load(folder).predict(texts)`. One instance can be shared between threads."""

    def __init__(self, plan: ResolvedPlan, vector: Vector) -> None:
        self._model = plan.model
        self._ensemble = Ensemble(plan)
        if self._ensemble.shapes != plan.resolved.tensors:
            raise UpstanderError("the model's weights do not fit its members.")
        self._ensemble.load(vector)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Detector":
        return cls(*load_model(Path(folder)))

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model.labels

    def predict(self, texts: Iterable[str] | str) -> list[Verdict]:
        """A verdict for each text, in order. A lone string counts as one text."""
        verdicts: list[Verdict] = []
        for batch in _batches([texts] if isinstance(texts, str) else texts):
            verdicts += map(self._verdict, batch, self._scores(batch))
        return verdicts

    def explain(self, text: str) -> Explanation:
        """Word weights by LIME. For a long message, over the window that gave the verdict."""
        normalised = _normalised(text)
        if not normalised.text:
            raise UpstanderError("the message is empty, so there is nothing to explain.")
        with self._ensemble.lock:
            scores, (window,) = self._ensemble.scores([normalised.text])
        label, start = int(scores[0].argmax()), normalised.text.index(window)
        words, r2 = explain_words(
            text, normalised, (start, start + len(window)), lambda t: self._scores(t)[:, label]
        )
        return Explanation(self.labels[label], r2, words)

    def _scores(self, normalised: Sequence[str]) -> NDArray[np.float64]:
        with self._ensemble.lock:
            return self._ensemble.scores(normalised)[0]

    def _verdict(self, normalised: str, row: NDArray[np.float64]) -> Verdict:
        harmless = self._model.harmless_labels
        if not normalised and harmless:
            # No empty message was trained on, and none can hurt.
            row = np.array([label in harmless for label in self.labels]) / len(harmless)
        scores = dict(zip(self.labels, row.tolist(), strict=True))
        harm = max(1.0 - sum(scores[label] for label in harmless), 0.0)
        label, flag = self.labels[int(row.argmax())], self._model.threshold
        action: Action = "flag" if harm >= flag else "review" if harm >= flag / 2 else "allow"
        return Verdict(
            label, scores, harm, action == "flag", scores[label], action, in_language(normalised)
        )


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Normalised texts, in batches whose memory is bounded however long the messages are."""
    batch: list[str] = []
    characters = 0
    for text in texts:
        batch.append(_normalised(text).text)
        characters += len(batch[-1])
        if len(batch) == _BATCH_MESSAGES or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _normalised(text: str) -> Normalised:
    if not isinstance(text, str):
        raise UpstanderError(f"a message must be a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise UpstanderError(
            f"a message has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    return normalise(text)
