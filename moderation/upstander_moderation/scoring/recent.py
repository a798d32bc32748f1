"""The last messages that were sent to the queue, which show what a refit would change.

Guarantee: they are only in memory, and go within a day, or with their post, or at any erasure.
"""

import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

MOST = 1_000

_LONGEST = 2_000
_SECONDS = 86_400


class Seen(NamedTuple):
    text: str
    harm: float
    queued: bool
    time: float


class Recent:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Seen] = {}
        self._lock = threading.Lock()

    def add(
        self, source: str, identity: bytes | None, text: str, harm: float, queued: bool
    ) -> None:
        key = source, identity or object()
        with self._lock:
            self._seen.pop(key, None)
            if len(text) <= _LONGEST:
                self._seen[key] = Seen(text, harm, queued, time.time())
            if len(self._seen) > MOST:
                del self._seen[next(iter(self._seen))]

    def remove(self, source: str, identity: bytes) -> None:
        with self._lock:
            self._seen.pop((source, identity), None)

    def clear(self) -> None:
        with self._lock:
            self._seen = {}

    def newest_first(self) -> list[Seen]:
        oldest = time.time() - _SECONDS
        with self._lock:
            self._seen = {key: seen for key, seen in self._seen.items() if seen.time > oldest}
            return list(reversed(self._seen.values()))
