"""The fast path for verdicts: a whole model as one ONNX Runtime graph, built without torch.

The graph is built from the model's own files whenever it is opened, so nothing is cached and
nothing can go stale. It computes what `Ensemble.outputs` does, for one window at a time.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import UpstanderError
from upstander_detector.explain.words import Passage
from upstander_detector.model.checkpoint import NeedsTorchError
from upstander_detector.model.cores import shared_out
from upstander_detector.model.reader import Reader
from upstander_detector.model.starters import ATTRIBUTES
from upstander_detector.model.stored import Stored, with_torch
from upstander_detector.model.verdict import Logits, Scored, scored
from upstander_detector.onnx.assembly import assemble
from upstander_detector.onnx.runtime import open_session

if TYPE_CHECKING:
    from upstander_detector.torch.scorer import Trained

# The most windows whose embeddings are held at once.
_FED = 32


class Fused:
    """Any number of threads may call it at once."""

    calibration = None
    # A run pushes Python's data out of the cache, so each step takes several messages at once.
    together = 16

    def __init__(self, stored: Stored) -> None:
        try:
            built = assemble(stored)
            self._session = open_session(built.graph)
        except (UpstanderError, NeedsTorchError):
            raise
        except Exception as error:  # Neither library has a base class for its errors.
            names = " or ".join(source for source, _ in stored.origin.members)
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            raise UpstanderError(f"{names} cannot be loaded as an encoder ({cause}).") from error
        self.labels, self.harmless = stored.labels, stored.harmless
        self.threshold, self.fingerprint = stored.threshold, stored.fingerprint
        self.attributes = ATTRIBUTES if built.starter else ()
        self.languages = built.starter.manifest.languages if built.starter else ("en",)
        self._stored, self._members = stored, built.members
        self._reader = Reader([member.checkpoint.tokeniser for member in built.members])
        self._harmless = [self.labels.index(label) for label in self.harmless]

    def scores(self, normalised: Sequence[str]) -> Scored:
        return scored(normalised, self._reader, self._logits, len(self.labels), self._harmless)

    def gradients(
        self, passage: Passage, output: int, temperature: float
    ) -> tuple[NDArray[np.float64], float]:
        return self._original.gradients(passage, output, temperature)

    @cached_property
    def _original(self) -> "Trained":
        return with_torch(self._stored, "Integrated Gradients")

    def _logits(self, windows: Sequence[str]) -> Logits:
        run, rows = partial(self._session.run, None), []
        for start in range(0, len(windows), _FED):
            feeds = [
                {name: value for member in self._members for name, value in member.feed(window)}
                for window in windows[start : start + _FED]
            ]
            rows += [logits for (logits,) in shared_out(run, feeds)]
        return np.concatenate(rows)
