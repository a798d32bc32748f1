"""A run's work, tried on public text: whether the device does it, and how fast."""

import sqlite3
import statistics
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from upstander_client.privacy.mechanism import public_sum
from upstander_client.recipes import Recipe
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard
from upstander_common.errors import UpstanderError
from upstander_common.plan import PhaseName, Release
from upstander_common.plan.layout import Vector
from upstander_detector.files.clean import Example
from upstander_detector.files.table import Row
from upstander_detector.model.compute import is_out_of_memory
from upstander_detector.sentences.bundled import bundled_examples

_TYPICAL_CHARACTERS = 160
_OVER_A_WINDOW = 1500
_TIMED_TEXTS, _TIMED_ALONE = 16, 5
_LONG_ENOUGH, _LARGEST_BATCH = 0.02, 1024


class DeviceError(UpstanderError):
    def __init__(self, cause: BaseException) -> None:
        problem = "ran out of memory" if is_out_of_memory(cause) else f"failed ({cause!r:.200})"
        super().__init__(
            f"the training device {problem}, so the client has stopped. "
            "Free some memory or mend the device, or use --device cpu."
        )


@dataclass(frozen=True)
class Cost:
    """Seconds for one message of typical length."""

    each: float
    first: float
    """What is added when it has not yet been read under these adapters."""


class Probe:
    """Guarantee: it reads no site's data. Hold the ensemble's lock to make or use one."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._cache = recipe, FeatureCache(None)
        self._costs: dict[tuple[Release, bool], Cost] = {}
        prose = " ".join(example.text for example in bundled_examples()[:300])
        self._texts = textwrap.wrap(prose, _TYPICAL_CHARACTERS)[:_TIMED_TEXTS]
        with _failure_is_the_devices():
            self._shard = self._shard_of([self._texts[0][:40], prose[-_OVER_A_WINDOW:]])
            for phase in self._phases:
                self._run(phase, self._shard, [1])

    @staticmethod
    @lru_cache(maxsize=1)
    def of(recipe: Recipe) -> "Probe":
        return Probe(recipe)

    def check(self, kind: Release) -> None:
        """It leaves the loaded weights as they are."""
        with _failure_is_the_devices():
            for tried in self._phases if kind in ("count", "features") else [kind]:
                if tried in (*self._phases, "evaluation"):
                    self._run(tried, self._shard, [0])

    def blame(self, kind: Release, error: Exception) -> None:
        """Raises, unless the fault can only be a message's own."""
        if isinstance(error, UpstanderError):
            raise error
        if is_out_of_memory(error) or isinstance(error, MemoryError | OSError | sqlite3.Error):
            raise DeviceError(error) from error
        self.check(kind)

    @cached_property
    def encoding(self) -> float:
        """Seconds for one message of typical length."""
        with _failure_is_the_devices():
            return _timed(lambda: self._shard_of(self._texts)) / len(self._texts)

    def cost(self, kind: Release, weights: Vector) -> Cost:
        """Adapters near zero may be skipped, so the cost is taken with all of them on."""
        layout = self._recipe.ensemble.layout
        adapters = slice(layout.trained("heads"), layout.trained("adapters"))
        key = kind, bool(weights[adapters].any())
        if key not in self._costs:
            tried = np.zeros_like(weights)
            tried[adapters] = key[1]
            with _failure_is_the_devices():
                self._costs[key] = self._measured(kind, tried)
        return self._costs[key]

    def _measured(self, kind: Release, weights: Vector) -> Cost:
        texts = self._texts[:_TIMED_ALONE]
        shard = self._shard_of(texts)
        self._recipe.ensemble.load(weights)
        first, again = (
            statistics.median(self._run(kind, shard, [unit]) for unit in range(len(texts)))
            for _ in range(2)
        )
        size, seconds = 1, again
        # Some gradients are taken many at a time, which one message alone does not show.
        while seconds < _LONG_ENOUGH and size < _LARGEST_BATCH:
            size *= 4
            many = shard.part(self._examples((texts * size)[:size]))
            seconds = min(self._run(kind, many, range(size)) for _ in range(2))
        return Cost(seconds / size, max(first - again, 0))

    @property
    def _phases(self) -> list[PhaseName]:
        """Minibatch training has no gradient for one message, and hides no error."""
        plan = self._recipe.plan
        return [] if plan.unclipped else plan.phases

    def _run(self, kind: Release, shard: Shard, units: Sequence[int]) -> float:
        if kind == "heads" or kind == "adapters":
            query = self._recipe.gradients[kind].query(shard)
        else:
            query = shard.right_and_wrong()
        return _timed(lambda: public_sum(query, np.array(units, np.int64), 1.0))

    def _shard_of(self, texts: Sequence[str]) -> Shard:
        return self._recipe.shard(self._examples(texts), self._cache)

    def _examples(self, texts: Sequence[str]) -> list[Example]:
        label = self._recipe.plan.model.labels[0]
        return [Example(Row(n, "", label, str(n)), text) for n, text in enumerate(texts)]


@contextmanager
def _failure_is_the_devices() -> Iterator[None]:
    try:
        yield
    except UpstanderError:
        raise
    except Exception as error:
        raise DeviceError(error) from error


def _timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started
