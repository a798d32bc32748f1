"""How many messages go through a member at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from upstander_common.errors import UpstanderError
from upstander_detector.model.compute import is_out_of_memory

Result = TypeVar("Result")

# On a CPU a larger batch only falls out of the cache.
_TOKENS = {"cpu": 1536, "mps": 8192, "cuda": 32_768}


def batch_tokens(device: torch.device) -> int:
    return _TOKENS[device.type]


def in_batches(
    lengths: Sequence[int], tokens: int, work: Callable[[list[int]], Result]
) -> Iterator[Result]:
    """`work` gets positions of similar length. If a GPU runs out of memory, the rest are halved."""
    order, done = sorted(range(len(lengths)), key=lengths.__getitem__), 0
    while done < len(order):
        size = 1
        while done + size < len(order) and (size + 1) * lengths[order[done + size]] <= tokens:
            size += 1
        try:
            result = work(order[done : done + size])
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise UpstanderError(
                    "the GPU has too little free memory for one message. Use --device cpu."
                ) from error
            tokens = size * lengths[order[done + size - 1]] // 2
            continue
        done += size
        yield result
