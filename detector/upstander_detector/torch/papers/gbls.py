"""A gated broad learning system, on a squeeze-and-excitation block and a reduction.

The neck is trained first, through a classifier of its own. The GBLS is then trained on its output.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from upstander_common.plan import learning
from upstander_detector.model.signs import signs
from upstander_detector.text.tone import TONES

# The 216 units are 9 groups of 24, which attend to each other with 8 heads.
_GROUPS, _GROUP_UNITS, _HEADS = 9, 24, 8
_UNITS = _GROUPS * _GROUP_UNITS
_SQUEEZE = 16
_DROPOUT = 0.1
_TEMPERATURE = 0.1


class Gbls(nn.Module):
    """Batch norm, dropout and the in-batch contrast couple examples, so only with `coupled`.

    Otherwise the norm is over each example's own values, and the contrast is with the labels.
    """

    def __init__(
        self, width: int, outputs: int, settings: learning.Gbls, coupled: bool, seed: int, name: str
    ) -> None:
        super().__init__()
        self._coupled, self._reduced = coupled, width // 4
        self.width = self._reduced + TONES * settings.vader
        neck = {"first": (width, width // 2), "second": (width // 2, self._reduced)}
        neck["trial"] = self._reduced, outputs
        if settings.squeeze_excitation:
            narrow = max(width // _SQUEEZE, 1)
            neck |= {"squeeze": (width, narrow), "excite": (narrow, width)}
        head = dict.fromkeys(("gate", "carry", "transform"), (_UNITS, _UNITS))
        head |= {"project": (self.width, _UNITS), "output": (_UNITS, outputs)}
        head |= {"attend": (_GROUP_UNITS, 3 * _GROUP_UNITS), "merge": (_GROUP_UNITS, _GROUP_UNITS)}
        self.neck, self.head = (
            nn.ModuleDict({key: _dense(seed, f"{name}.{key}", *shape) for key, shape in p.items()})
            for p in (neck, head)
        )
        sizes = {"first": width // 2, "second": self._reduced} if coupled else {}
        self.norms = nn.ModuleDict({k: nn.BatchNorm1d(n, affine=False) for k, n in sizes.items()})
        self.dropped = nn.Buffer(torch.zeros(self.width))

    def tensors(self) -> dict[str, Tensor]:
        running = {f"neck.{key}": t for key, t in self.norms.named_buffers() if "running" in key}
        return dict(self.named_parameters()) | running | {"dropped": self.dropped}

    def reduced(self, centred: Tensor, tone: Tensor) -> Tensor:
        neck, features = self.neck, _norm(centred)
        if "squeeze" in neck:
            gates = neck["excite"](neck["squeeze"](features).relu()).sigmoid()
            features = features + features * gates
        for key in ("first", "second"):
            features = self._drop(functional.gelu(self._normed(key, neck[key](features))))
        return torch.cat([features, tone.to(features.dtype)], 1)

    def trial(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.neck["trial"](inputs[:, : self._reduced])
        return logits

    def contrast(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """A loss for each example, which pulls it towards others of its label."""
        directions = functional.normalize(inputs[:, : self._reduced])
        if not self._coupled:
            # The trial classifier's rows stand for their labels, and are the same for every batch.
            anchors = functional.normalize(self.tensors()["neck.trial.weight"].detach())
            likeness = directions @ anchors.to(directions.dtype).T / _TEMPERATURE
            return functional.cross_entropy(likeness, labels, reduction="none")
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        likeness = (directions @ directions.T / _TEMPERATURE).masked_fill(itself, -1e4)
        alike = (labels[:, None] == labels) & ~itself
        return -(likeness.log_softmax(1) * alike).sum(1) / alike.sum(1).clamp(min=1)

    def broad(self, inputs: Tensor) -> Tensor:
        head = self.head
        units = _norm(functional.gelu(head["project"](inputs * (1 - self.dropped.clamp(0, 1)))))
        groups = head["attend"](units.unflatten(1, (_GROUPS, _GROUP_UNITS)))
        query, key, value = groups.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.transpose(2, 3) / (_GROUP_UNITS / _HEADS) ** 0.5).softmax(3)
        attended = head["merge"]((weights @ value).transpose(1, 2).flatten(2)).flatten(1)
        units = _norm(units + self._drop(attended) * head["gate"](units).sigmoid())
        carry = head["carry"](units).sigmoid()
        units = _norm(carry * units + (1 - carry) * functional.gelu(head["transform"](units)))
        logits: Tensor = head["output"](self._drop(units))
        return logits

    def _normed(self, key: str, values: Tensor) -> Tensor:
        if not self._coupled:
            return _norm(values)
        norm = self.norms[key]
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        if self.training and len(values) > 1:
            return functional.batch_norm(values.float(), mean, variance, training=True)
        # A compressed update can leave a variance below zero.
        return (values - mean) / (variance.clamp(min=0) + 1e-5).sqrt()

    def _drop(self, values: Tensor) -> Tensor:
        return functional.dropout(values, _DROPOUT, self.training and self._coupled)


def _norm(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:])


def _dense(seed: int, name: str, inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.bias)
    layer.weight.data = torch.from_numpy(signs(seed, name, outputs, inputs))
    return layer
