"""Members whose every weight is trained, so that nothing can be cached."""

import torch
from torch import Tensor

from upstander_client.training.features import Features, Progress, blocks
from upstander_client.training.rows import Indices


class TunedFeatures(Features):
    def frozen(self, windows: Indices) -> list[Tensor]:
        self._ensemble.reset()
        with torch.no_grad():
            parts = [self._pooled(part, False) for part in blocks(windows, 32)]
        return [torch.cat(states).cpu() for states in zip(*parts, strict=True)]

    def _pooled(self, windows: Indices, adapted: bool) -> list[Tensor]:
        return [m.encode(self._tokens(m, windows))[0] for m in self._ensemble.members]

    def _encode_all(self, progress: Progress) -> None:
        """Each window is encoded when it is needed."""
