"""A stored model in the runtime that suits it, from normalised messages to their scores."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import UpstanderError
from upstander_common.missing import not_installed
from upstander_detector.explain.words import Passage
from upstander_detector.load import read_model
from upstander_detector.model.compute import GPUS, chosen_device
from upstander_detector.model.runtime import Runtime
from upstander_detector.model.stored import Export, Network, StoredModel
from upstander_detector.model.verdict import Logits, Scored, log_softmax, scored, sigmoid

if TYPE_CHECKING:
    from upstander_detector.torch.running import TorchRuntime


class Scorer:
    """Any number of threads may call it at once."""

    def __init__(self, stored: StoredModel, runtime: Runtime | None = None) -> None:
        self.stored, self.runtime = stored, runtime or _runtime(stored)
        self.labels, self.harmless, self.rules = stored.labels, stored.harmless, stored.rules
        self.attributes = stored.attributes
        self._harmless = [self.labels.index(label) for label in self.harmless]
        self._cascades = bool(self.rules.clearly_allowed and self.harmless)

    def scores(self, normalised: Sequence[str], by_all: bool = False) -> Scored:
        """With `by_all`, every member reads every window, however clear it is."""
        whole = partial(self.runtime.run, output="logits")
        return self.scores_by(
            self._cascaded if self._cascades and not by_all else whole, normalised
        )

    def scores_by(
        self, logits: Callable[[Sequence[str]], Logits], normalised: Sequence[str]
    ) -> Scored:
        return scored(normalised, self.runtime.reader, logits, len(self.labels), self._harmless)

    def gradients(
        self, passage: Passage, output: int, temperature: float
    ) -> tuple[NDArray[np.float64], float]:
        return self._differentiable.gradients(passage, output, temperature)

    @cached_property
    def _differentiable(self) -> "TorchRuntime":
        if isinstance(weights := self.stored.weights, Export):
            raise UpstanderError(
                "an export has no gradients. Use the method lime, or the model that was exported."
            )
        if hasattr(self.runtime, "gradients"):
            return self.runtime  # type: ignore[return-value]
        return with_torch(weights, "Integrated Gradients")

    def _cascaded(self, windows: Sequence[str]) -> Logits:
        """The larger members read only what the first does not clearly allow.

        That goes by the model's own thresholds, since a site's are fitted to these very scores.
        """
        logits = self.runtime.run(windows, "logits", first_only=True)
        labels, attributes = np.split(logits.astype(np.float64), [len(self.labels)], 1)
        harm = 1 - np.exp(log_softmax(labels)[:, self._harmless]).sum(1)
        dangers = self.rules.dangers
        reviews = [dangers[n].review if n in dangers else np.inf for n in self.attributes]
        shares = np.column_stack(
            [harm / self.rules.review_below(self.stored.threshold), sigmoid(attributes) / reviews]
        )
        if len(doubtful := np.flatnonzero(shares.max(1) >= (self.rules.clearly_allowed or 0))):
            logits[doubtful] = self.runtime.run([windows[i] for i in doubtful.tolist()], "logits")
        return logits


def open_model(folder: Path) -> Scorer:
    return Scorer(read_model(folder))


def with_torch(network: Network, purpose: str) -> "TorchRuntime":
    try:
        from upstander_detector.torch.running import TorchRuntime
    except ModuleNotFoundError as error:
        raise not_installed(purpose, error) from None
    return TorchRuntime(network)


def _runtime(stored: StoredModel) -> Runtime:
    """ONNX Runtime, unless a GPU was asked for or the graph has no counterpart for the model."""
    from upstander_detector.onnx.checkpoint import NeedsTorchError
    from upstander_detector.onnx.exported import ExportRuntime
    from upstander_detector.onnx.running import OnnxRuntime

    device, weights = chosen_device(), stored.weights
    if isinstance(weights, Export):
        if device in GPUS:
            raise UpstanderError(f"an export runs on the CPU. For {device}, give its original.")
        return ExportRuntime(weights)
    if device in GPUS:
        return with_torch(weights, f"--device {device}")
    try:
        return OnnxRuntime(weights)
    except NeedsTorchError as reason:
        purpose = f"{reason}, so the model {stored.id}"
    return with_torch(weights, purpose)
