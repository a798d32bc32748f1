"""The service fits its model to moderators' decisions as they come in.

Guarantee: what it learns is only in memory, and is fitted afresh from the corrections whenever they
change. So whatever erases, deletes or restores a correction does the same to what it taught, and no
backup, export or run can hold any of it.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any

from sqlalchemy import func, select

from upstander_common.errors import UpstanderError
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.refusal import Refusal, log_failure, warn_seldom
from upstander_moderation.scoring import fitting, recent
from upstander_moderation.scoring.fitting import Decision, Preview
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.scoring.worker import Worker
from upstander_moderation.store import StoreError, audit, corrections, tables
from upstander_moderation.store.options import choose, options

_POLL_SECONDS = 1
_START_SECONDS = 20
_LEAST_REST, _MOST_REST, _REST_PER_SECOND = 3, 20, 3
_RETRY_SECONDS = 60
# The fitting process remembers each message that it reads, and holds a second copy of the model.
_PROCESS_SECONDS = 900
_STORED_IN_PREVIEW = 200

_C, _M = tables.corrections.c, tables.messages.c
_CORRECTIONS = select(func.count(), func.sum(_C.id)).where(_C.current)
_LAST_ERASURE = select(func.max(tables.audit.c.id)).where(tables.audit.c.event == "erased")
_STORED = select(_M.text).where(~_M.erased, ~_M.deleted).order_by(_M.id.desc())

_log = logging.getLogger("upstander.serve")


class Learning:
    def __init__(self, live: LiveModel, feedback: Feedback) -> None:
        self._live, self._store, self._database = live, feedback.store, feedback.database
        self._worker: Worker | None = None
        self._worker_for: object = None
        self._worker_ends = 0.0
        self._turn, self._previewing = threading.Lock(), threading.Lock()
        self._stop = threading.Event()
        self._erasure: int | None = None
        self._fitted: object = None
        self._failed = False

    @property
    def problem(self) -> str | None:
        """Why it does not learn."""
        failure = "The last fit failed. The service's log says why." if self._failed else None
        return self._live.fixed or failure

    @contextmanager
    def running(self) -> Iterator[None]:
        """Waits a little for the first fit, so that a restart seldom changes a verdict."""
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        try:
            deadline = time.monotonic() + _START_SECONDS
            while (self._fitted is None or self._live.behind) and time.monotonic() < deadline:
                time.sleep(0.05)
            yield
        finally:
            self._stop.set()
            if worker := self._worker:
                worker.close()

    def preview(self, examples: Sequence[Decision]) -> Preview:
        if self._live.fixed:
            raise Refusal(409, self._live.fixed)
        if not self._previewing.acquire(blocking=False):
            raise Refusal(429, "another preview is being made. Try again shortly.")
        try:
            self._heed_erasures()
            with self._database.read() as connection:
                stored = connection.scalars(_STORED.limit(_STORED_IN_PREVIEW)).all()
            found: Preview = self._ask(
                "preview", examples, self._decisions(), self._stream(), stored
            )
            return found
        finally:
            self._previewing.release()

    def teach(self, examples: Sequence[Decision]) -> None:
        """They enter no run, since a preview by the site's own model helped to choose them."""
        rows = [corrections.new_row(e.text, e.labels, None, "", "", "") for e in examples]
        with self._database.write() as connection:
            corrections.record(connection, rows)

    def set_aside(self, aside: bool, by: str) -> None:
        """Whether the corrections so far are left out. Later ones teach it either way."""
        with self._database.write(create=False) as connection:
            last = connection.scalar(select(func.max(_C.id))) if aside else 0
            choose(connection, learns_after=last or 0)
            event: audit.Event = "undid learning" if aside else "restored learning"
            audit.record(connection, by, event, "from all corrections so far")

    def count_set_aside(self) -> int:
        with self._database.read() as connection:
            earlier = _CORRECTIONS.where(_C.id <= options(connection).learns_after)
            return int(connection.execute(earlier).one()[0])

    def _run(self) -> None:
        wait, rested = 0.0, 0.0
        while not self._stop.wait(wait):
            wait, started = _POLL_SECONDS, time.monotonic()
            try:
                state = self._state()
                if started >= rested and (state != self._fitted or self._failed):
                    fitted = self._refit()
                    self._fitted, now = state, time.monotonic()
                    rest = min(max(_REST_PER_SECOND * (now - started), _LEAST_REST), _MOST_REST)
                    rested = now + (_RETRY_SECONDS if self._failed else rest * fitted)
                with self._turn:
                    self._retire()
            except StoreError as error:
                warn_seldom(str(error))
            except Exception as error:
                log_failure(error)
                wait = _RETRY_SECONDS

    def _state(self) -> object:
        """All that calls for another fit. A longer stream sets the threshold better."""
        self._heed_erasures()
        with self._database.read() as connection:
            stored = tuple(connection.execute(_CORRECTIONS).one())
            after = options(connection).learns_after
        length = len(self._stream())
        enough = length >= recent.MOST // 10, length >= recent.MOST // 2
        return self._live.version, stored, after, enough, self._erasure

    def _heed_erasures(self) -> None:
        with self._database.read() as connection:
            last = connection.scalar(_LAST_ERASURE)
        if last != self._erasure:
            self._live.recent.clear()
            self._erasure, self._worker_ends = last, 0

    def _refit(self) -> bool:
        """Returns whether there was anything to fit. After a failure the base model answers, since
        the last refit may have learnt from what has been erased.
        """
        version, found, self._failed = self._live.version, [], False
        if decisions := [] if self._live.fixed else self._decisions():
            try:
                found = self._ask("fit", decisions, self._stream())
            except (UpstanderError, Refusal) as error:
                self._failed = True
                if not self._stop.is_set():
                    _log.warning("Could not learn from the decisions: %s", error)
        self._live.offer(version, found[0] if found else None)
        return bool(decisions)

    def _decisions(self) -> list[Decision]:
        with self._database.read() as connection:
            after = options(connection).learns_after
        newest = islice(takewhile(lambda c: c.id > after, self._store), limits.LEARNT_DECISIONS)
        return [Decision(c.text, c.labels, c.chance) for c in newest]

    def _stream(self) -> list[str]:
        return [seen.text for seen in self._live.recent.newest_first()]

    def _ask(self, method: str, *arguments: object) -> Any:
        with self._turn:
            self._retire()
            if not self._worker:
                self._worker_for = self._live.version
                self._worker_ends = time.monotonic() + _PROCESS_SECONDS
                self._worker = Worker(fitting.work, [self._live.model.folder], lines=1)
            return self._worker.lines[0].call(method, *arguments)

    def _retire(self) -> None:
        spent = self._worker_for != self._live.version or time.monotonic() > self._worker_ends
        if self._worker and (spent or not self._worker.alive):
            self._worker.close()
            self._worker = None
