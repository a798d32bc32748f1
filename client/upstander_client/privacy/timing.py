"""Holding private work to a deadline, so that how long it took does not show."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


def doubled_to_fit(allowed: float, needed: float) -> float:
    while allowed < needed:
        allowed *= 2
    return allowed


class Timer:
    """Guarantee: the private work in a `held` block, with the wait that follows it, lasts exactly
    the time allowed, or else that time doubled until it is enough.

    A doubling holds for all later work of its kind, so the lateness of a whole run shows one small
    number for each kind.
    """

    def __init__(self) -> None:
        self._stretch: dict[str, float] = {}
        self._spent: float | None = None
        self._running = False

    @contextmanager
    def private(self) -> Iterator[None]:
        """Around all whose duration depends on the data."""
        if self._running:
            yield
            return
        self._running, started = True, time.monotonic()
        try:
            yield
        finally:
            self._running, self._spent = False, (self._spent or 0) + time.monotonic() - started

    @contextmanager
    def held(self, kind: str, allowed: float) -> Iterator[None]:
        """`allowed` must come from public or noised values. Without private work, as in a refusal
        or a repeated answer, nothing waits.
        """
        outer, self._spent = self._spent, None
        try:
            yield
        finally:
            spent, self._spent = self._spent, outer
            if spent is not None:
                deadline = doubled_to_fit(allowed * self._stretch.get(kind, 1), spent)
                self._stretch[kind] = deadline / allowed
                time.sleep(deadline - spent)

    @contextmanager
    def all_private(self, kind: str, allowed: float) -> Iterator[None]:
        with self.held(kind, allowed), self.private():
            yield
