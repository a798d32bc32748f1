"""A model that torch runs: on a GPU, for gradients, or where the graph has no counterpart."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from upstander_detector.explain.words import Passage
from upstander_detector.model.architecture import Architecture, Kind
from upstander_detector.model.runtime import Output
from upstander_detector.model.stored import Network
from upstander_detector.model.verdict import Logits
from upstander_detector.torch.device import best_device
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.papers import PaperEnsemble

_ENSEMBLES: dict[Kind, type[Ensemble]] = {"papers": PaperEnsemble}
_TURN_WINDOWS = 32


def ensemble_of(
    architecture: Architecture,
    device: torch.device | None = None,
    stock: bool = False,
    training: bool = False,
) -> Ensemble:
    kind = _ENSEMBLES.get(architecture.kind, Ensemble)
    return kind(architecture, device or best_device(), stock, training)


class TorchRuntime:
    together = 512

    def __init__(
        self, network: Network, device: torch.device | None = None, stock: bool = False
    ) -> None:
        self.network, self.ensemble = network, ensemble_of(network.architecture, device, stock)
        if network.tensors(self.ensemble.shapes):
            self.ensemble.load(network.vector)
        self.reader, self._turns = self.ensemble.reader, ThreadPoolExecutor(1)

    def run(self, windows: Sequence[str], output: Output, first_only: bool = False) -> Logits:
        """Threads take turns in the order of asking, so a long message holds up no short one."""
        order = np.argsort([len(window) for window in windows])
        size = _TURN_WINDOWS if self.ensemble.device.type == "cpu" else self.together
        turns = ([windows[i] for i in order[at : at + size]] for at in range(0, len(order), size))
        rows = [self._turns.submit(self._turn, turn, output, first_only).result() for turn in turns]
        return np.concatenate(rows)[order.argsort()]

    def gradients(
        self, passage: Passage, output: int, temperature: float
    ) -> tuple[NDArray[np.float64], float]:
        from upstander_detector.torch.attribution import integrated_gradients

        return integrated_gradients(self.network, self.ensemble, passage, output, temperature)

    @torch.no_grad()
    def _turn(self, windows: Sequence[str], output: Output, first_only: bool) -> Logits:
        ensemble = self.ensemble
        with ensemble.lock:
            pooled = ensemble.pooled(windows, first_only)
            inputs = ensemble.head.inputs([*pooled, *ensemble.extras(windows)])
            logits = self.network.outputs(ensemble.head, inputs)
        parts = {"pooled": pooled, "features": inputs[:-1] + logits, "logits": logits}[output]
        return torch.cat(parts, 1).cpu().numpy()
