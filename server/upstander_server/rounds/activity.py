"""What a run is doing now. The run's thread reports here, and any thread may take the `notes`."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from flwr.app import Message

from upstander_common.errors import Reason
from upstander_common.plan import PhaseName
from upstander_common.wire.messages import Ask
from upstander_server.rounds.notes import (
    Absence,
    Count,
    EarlyEnd,
    Exit,
    Notes,
    Purpose,
    SiteNote,
    Wait,
    now,
)
from upstander_server.transport.sites import SiteGrid

# An answer holds the run up once it takes this long, and twice as long as the last of its kind.
SLOW_SECONDS = 5.0
_ABSENCES_KEPT = 5


@dataclass(frozen=True)
class _Pending:
    purpose: Purpose
    nodes: set[int]
    counts_from: float
    until: datetime | None


class Activity:
    def __init__(self, notes: Notes, names: Mapping[int, str]) -> None:
        """`names` is the roster's, which grows as sites are enrolled."""
        self.round = 0
        self._notes = notes.model_copy(update=dict.fromkeys(("wait", "exit", "count")))
        self._names = names
        self._sites, self._early = dict(notes.sites), dict(notes.early)
        self._pending: _Pending | None = None
        self._unheard: dict[int, datetime] = {}

    @property
    def notes(self) -> Notes:
        current = {"sites": self._sites.copy(), "early": self._early.copy(), "wait": self._wait()}
        return self._notes.model_copy(update=current)

    @contextmanager
    def waiting(
        self, purpose: Purpose, limit: float | None = None, usual: float = 0
    ) -> Iterator[Callable[[Collection[int]], None]]:
        """Yields the way to say who is awaited. The first `usual` seconds are no hold-up."""
        counts_from = time.monotonic() + usual
        until = None if limit is None else now() + timedelta(seconds=round(limit))

        def awaiting(nodes: Collection[int]) -> None:
            self._unheard.update(dict.fromkeys(set(nodes) - self._unheard.keys(), now()))
            self._pending = _Pending(purpose, set(nodes), counts_from, until)

        try:
            yield awaiting
        finally:
            self._pending = None

    def heard(self, node: int, reachable: bool = True) -> None:
        if self._pending:
            self._pending.nodes.discard(node)
        if reachable:
            self._unheard.pop(node, None)

    def note(self, node: int, **changes: Any) -> None:
        name = self._names[node]
        self._sites[name] = self._sites.get(name, SiteNote()).model_copy(update=changes)

    def left(self, node: int) -> None:
        absences, since = self._absences(node), self._unheard.setdefault(node, now())
        if not absences or absences[-1].returned is not None:
            absences = (*absences, Absence(since=since, left=self.round))
            self.note(node, absences=absences[-_ABSENCES_KEPT:])

    def returned(self, node: int) -> None:
        """An absence in which no round began is not worth a note."""
        self._unheard.pop(node, None)
        if (absences := self._absences(node)) and (last := absences[-1]).returned is None:
            closed = [last.model_copy(update={"returned": self.round})] * (self.round > last.left)
            self.note(node, absences=(*absences[:-1], *closed))

    def ends(self, phase: PhaseName, early: EarlyEnd | None) -> None:
        if early:
            self._early[phase] = early
        else:
            self._early.pop(phase, None)

    def counted(self, new: Mapping[int, float]) -> None:
        count = Count(time=now(), new={self._names[node]: round(new[node]) for node in new})
        self._notes = self._notes.model_copy(update={"count": count})

    def exit(self, cause: str | None, hopeless: bool = False) -> None:
        self._pending, ending = None, Exit(time=now(), cause=cause, hopeless=hopeless)
        self._notes = self._notes.model_copy(update={"exit": ending})

    def _absences(self, node: int) -> tuple[Absence, ...]:
        note = self._sites.get(self._names[node])
        return note.absences if note else ()

    def _wait(self) -> Wait | None:
        pending = self._pending
        if pending is None or time.monotonic() < pending.counts_from:
            return None
        nodes, unheard = pending.nodes.copy(), self._unheard.copy()
        # Sites that have yet to enrol have no names, and are waited for all the same.
        if not nodes and pending.purpose not in ("join", "quorum"):
            return None
        times = [unheard[node] for node in nodes if node in unheard]
        return Wait(
            purpose=pending.purpose,
            sites=tuple(sorted(self._names[node] for node in nodes)),
            since=max(times, default=self._notes.started or now()),
            until=pending.until,
            round=self.round,
        )


class WatchedGrid(SiteGrid):
    """A grid that tells `activity` whose answers are outstanding."""

    def __init__(self, grid: SiteGrid, activity: Activity) -> None:
        self._grid, self._activity = grid, activity
        self._took: dict[str, float] = {}

    def enrolled(self) -> Mapping[int, str]:
        return self._grid.enrolled()

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        if not (requests := list(messages)):
            return
        ask, started = requests[0].metadata.message_type, time.monotonic()
        silent = {request.metadata.dst_node_id for request in requests}
        usual = max(SLOW_SECONDS, 2 * self._took.get(ask, 0))
        usual = usual if timeout is None else min(usual, timeout / 2)
        with self._activity.waiting(_purpose(ask), timeout, usual) as awaiting:
            awaiting(silent)
            for reply in self._grid.send_and_receive(requests, timeout=timeout):
                node = reply.metadata.src_node_id
                reachable = not (reply.has_error() and reply.error.code == Reason.DISCONNECTED)
                self._activity.heard(node, reachable)
                if reachable:
                    silent.discard(node)
                yield reply
        if not silent:
            self._took[ask] = time.monotonic() - started


def _purpose(ask: str) -> Purpose:
    return "receipt" if ask == Ask.FINISH else "update" if ask.startswith("train.") else "answer"
