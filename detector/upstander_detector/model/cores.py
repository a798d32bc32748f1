"""Independent pieces of work, shared among the processor's cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# About a sixth of a verdict is Python, so more threads would only wait for the interpreter.
_MOST = 8
_USABLE = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
CORES = min(_USABLE or 1, _MOST)

_helpers = ThreadPoolExecutor(max(CORES - 1, 1))


def shared_out(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` of each item, in order. The caller works too, and idle threads join in.

    So a call never waits behind another's items, and `work` may itself call this.
    """
    remaining = iter(enumerate(items))
    results: dict[int, Result] = {}

    def drain() -> None:
        try:
            for place, item in remaining:
                results[place] = work(item)
        finally:
            deque(remaining, 0)  # After a failure or Ctrl-C, the others stop too.

    helping = [_helpers.submit(drain) for _ in range(min(CORES, len(items)) - 1)]
    drain()
    for helper in helping:
        if not helper.cancel():
            helper.result()
    return [results.pop(place) for place in range(len(items))]
