"""Per-example gradients through Opacus, as one flat row for each privacy unit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from torch import Tensor, nn

from upstander_client.model.ensemble import Ensemble
from upstander_client.training.shard import Indices, Shard
from upstander_common.plan import PhaseName

# Examples whose gradients are held at once. The batch that is sampled may be any size.
_CHUNK_ON_CACHED_FEATURES = 128
_CHUNK_THROUGH_ADAPTERS = 24

# The first adapter's input is cached and so needs no gradient, which torch remarks on.
warnings.filterwarnings("ignore", "Full backward hook is firing")


def unit_gradients(
    ensemble: Ensemble, shard: Shard, units: Indices, phase: PhaseName
) -> Iterator[Tensor]:
    """Rows of gradients over all members, one for each of `units`: the mean over its examples.

    Guarantee: a row depends on its own unit's examples and the loaded weights alone.
    """
    examples = np.flatnonzero(np.isin(shard.unit_of, units))
    windows = shard.deciding_windows(examples)
    through_adapters = phase == "adapters"
    size = _CHUNK_THROUGH_ADAPTERS if through_adapters else _CHUNK_ON_CACHED_FEATURES

    with _recording(ensemble, phase) as parameters:

        def rows(part: Indices) -> Tensor:
            labels = torch.from_numpy(shard.labels[examples[part]]).to(ensemble.device)
            logits = shard.logits(windows[part], through_adapters)
            nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
            flat = torch.cat([parameter.grad_sample.flatten(1) for parameter in parameters], 1)
            for parameter in parameters:
                parameter.grad_sample = parameter.grad = None
            return flat

        owners = shard.unit_of[examples]
        single = shard.unit_sizes[owners] == 1
        by_length = np.flatnonzero(single)[np.argsort(shard.lengths[windows[single]])]
        for part in _chunks(by_length, size):
            yield rows(part)
        for unit in np.unique(owners[~single]):
            own = np.arange(*np.searchsorted(owners, [unit, unit + 1]))
            total = sum(rows(part).sum(0, keepdim=True) for part in _chunks(own, size))
            yield torch.as_tensor(total) / len(own)


def _chunks(indices: Indices, size: int) -> Iterator[Indices]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


@contextmanager
def _recording(ensemble: Ensemble, phase: PhaseName) -> Iterator[list[Any]]:
    """The phase's parameters in the vector's order, each given a `grad_sample` by `backward`."""
    layers = [member.head for member in ensemble.members]
    for adapter in (b for member in ensemble.members for b in member.adapters.values()):
        adapter.requires_grad_(phase == "adapters")
        layers.append(adapter)
    recorder = GradSampleModule(nn.ModuleList(layers), loss_reduction="sum")
    try:
        yield [tensor for tensor in ensemble.tensors() if tensor.requires_grad]
    finally:
        recorder.to_standard_module()
        # A pass that failed half way must leave nothing for the next one, or the next site.
        for layer in layers:
            vars(layer).pop("activations", None)
            vars(layer).pop("max_batch_len", None)
            vars(layer.weight).pop("_current_grad_sample", None)
