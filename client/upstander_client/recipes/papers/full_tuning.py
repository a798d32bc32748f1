"""Members whose every weight is trained, so that nothing can be cached."""

import torch
from torch import Tensor

from upstander_client.training.features import Features, Progress, blocks
from upstander_client.training.rows import Indices
from upstander_detector.torch.member import Member, Tokens
from upstander_detector.torch.packed import Packed


class TunedMember(Member):
    def tensors(self) -> dict[str, Tensor]:
        weights = self.encoder.network.named_parameters()
        # Nothing reads a pooler, and one that the files lack would start at random.
        own = {f"weights.{key}": t for key, t in weights if not key.startswith("pooler.")}
        return super().tensors() | own

    def loaded(self, heads_trained: bool) -> None:
        super().loaded(heads_trained)
        if self.packed:
            self.packed = Packed(self.encoder.network, self.encoder.layers, {})

    def encode(self, tokens: Tokens) -> tuple[Tensor, list[Tensor]]:
        if torch.is_grad_enabled():
            return self.encode_padded(tokens)[0], []
        return super().encode(tokens)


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
