"""A model that torch runs: on a GPU, for gradients, or where the fused graph has no counterpart."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from upstander_client.recipes import compile_recipe
from upstander_detector.explain.words import Passage
from upstander_detector.model import starters
from upstander_detector.model.stored import Learnt, Stored, read_stored
from upstander_detector.model.verdict import Logits, Scored, scored
from upstander_detector.torch.device import best_device
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.personal import PersonalEnsemble
from upstander_detector.torch.starter import starter_ensemble

_TURN_WINDOWS = 32


class Trained:
    # A site's calibration is never part of the shared model.
    calibration = None
    together = 512

    def __init__(
        self, model: Stored | Path, device: torch.device | None = None, stock: bool = False
    ) -> None:
        stored = model if isinstance(model, Stored) else read_stored(model)
        self.labels, self.harmless, self.origin = stored.labels, stored.harmless, stored.origin
        self.threshold, self.fingerprint = stored.threshold, stored.fingerprint
        device = device or best_device()
        if isinstance(stored.weights, Learnt):
            self.ensemble = self._loaded(stored.weights, device, stock)
        else:
            self.ensemble = starter_ensemble(stored.weights, device, stock)
        self._turns = ThreadPoolExecutor(1)
        part = self.ensemble.starter
        self.attributes = starters.ATTRIBUTES if part else ()
        self.languages = part.languages if part else ("en",)

    def _loaded(self, learnt: Learnt, device: torch.device, stock: bool) -> Ensemble:
        ensemble = compile_recipe(learnt.plan, device, stock).ensemble
        learnt.check_fits(ensemble.shapes)
        if learnt.correction is not None:
            correction = torch.from_numpy(learnt.correction)
            ensemble = PersonalEnsemble(ensemble, self.labels, self.harmless, correction)
        ensemble.load(learnt.vector)
        return ensemble

    def scores(self, normalised: Sequence[str]) -> Scored:
        ensemble = self.ensemble
        return scored(
            normalised, ensemble.reader, self._logits, len(self.labels), ensemble.harmless
        )

    def _logits(self, windows: Sequence[str]) -> Logits:
        """Threads take turns in the order of asking, so a long message holds up no short one."""
        order = np.argsort([len(window) for window in windows])
        size = _TURN_WINDOWS if self.ensemble.device.type == "cpu" else self.together
        turns = ([windows[i] for i in order[at : at + size]] for at in range(0, len(order), size))
        logits = np.concatenate([self._turns.submit(self._turn, turn).result() for turn in turns])
        return logits[order.argsort()]

    def _turn(self, windows: Sequence[str]) -> Logits:
        with self.ensemble.lock:
            return self.ensemble._logits(windows)

    def gradients(
        self, passage: Passage, output: int, temperature: float
    ) -> tuple[NDArray[np.float64], float]:
        from upstander_detector.explain.gradients import integrated_gradients

        return integrated_gradients(self.ensemble, passage, output, temperature)
