"""Which sites have joined the run, and how much data each says it has."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection

from flwr.app import Message, RecordDict
from pydantic import BaseModel, Field

from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.plan import ResolvedPlan
from upstander_common.wire import messages
from upstander_common.wire.codec import new_message
from upstander_common.wire.messages import Ask
from upstander_server.aggregation.screening import Finding
from upstander_server.aggregation.sizes import believed
from upstander_server.rounds.activity import Activity
from upstander_server.transport.sites import SiteGrid

log = logging.getLogger("upstander.server")

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 10.0


class Joined(BaseModel):
    """What a checkpoint keeps of the roster."""

    names: dict[int, str] = Field(default_factory=dict)
    weights: dict[int, float] = Field(default_factory=dict)
    """The number of rows that each training site claims."""
    excluded: dict[int, Finding] = Field(default_factory=dict)
    """Their updates were false, so they train no more in this run."""
    public: set[int] = Field(default_factory=set)
    watching: set[int] = Field(default_factory=set)
    """They have no budget left, nothing new or too small a machine, and stay for the model."""

    @property
    def everyone(self) -> set[int]:
        return {*self.weights, *self.public, *self.watching}


class Roster:
    """Joining never holds up a round: a site is asked when it connects, and counts once ready."""

    def __init__(
        self,
        plan: ResolvedPlan,
        grid: SiteGrid,
        joined: Joined,
        received: Counter[str],
        current: RecordDict | None,
        activity: Activity,
    ) -> None:
        """`current` is the model in use, for a site that has never taken part."""
        self.received, self._current, self._handed = received, current, set[str]()
        self.names, self.claims = joined.names, joined.weights
        self._weights: dict[int, float] | None = None
        self._plan, self._grid, self._joined, self._activity = plan, grid, joined, activity
        self.names.update(grid.enrolled())
        self._declined: dict[int, float] = {}
        self._asked: dict[str, int] = {}
        self._last_seen: dict[int, float] = {}
        # A crowd takes a while to get in, so the wait for the rest runs from the latest newcomer.
        self._arrival = time.monotonic()
        self._present: set[int] = set()

    @property
    def weights(self) -> dict[int, float]:
        """By site that trains: how many rows it counts for."""
        if self._weights is None:
            sizes, excluded = believed(self._plan, self.claims), self._joined.excluded
            self._weights = {node: rows for node, rows in sizes.items() if node not in excluded}
        return self._weights

    def exclude(self, node: int, finding: Finding) -> None:
        self._joined.excluded[node], self._weights = finding, None

    def trainers(self) -> list[int]:
        weights = self.weights
        return [node for node in self._grid.get_node_ids() if node in weights]

    def validators(self) -> list[int]:
        return [node for node in self._grid.get_node_ids() if node in self._joined.public]

    def name(self, node: int) -> str:
        return self.names[node]

    def message(self, content: RecordDict, node: int, ask: Ask) -> Message:
        updates = self.received[self.name(node)]
        return new_message(messages.with_received(content, updates), node, ask)

    def listed(self, nodes: Collection[int]) -> str:
        return ", ".join(sorted(map(self.name, nodes)))

    def look(self) -> set[int]:
        """Who is here. A site that has left is timed from the first look that misses it."""
        present, now = set(self._grid.get_node_ids()), time.monotonic()
        self.names.update(self._grid.enrolled())
        if present - self._last_seen.keys():
            self._arrival = now
        self._last_seen.update(dict.fromkeys(present | self._present, now))
        before, self._present = self._present, present & self.names.keys()
        for node in self._present - before:
            self._activity.returned(node)
        if self._present != before or not self._present:
            for node in self._joined.everyone - self._present:
                self._activity.left(node)
        return self._present

    def expected(self) -> set[int]:
        """Sites that joined, and have been away for less than the plan's `rejoin_timeout`."""
        away = (self._joined.everyone - self.look()) & self._grid.enrolled().keys()
        since = time.monotonic() - self._plan.federation.rejoin_timeout
        return {node for node in away if self._last_seen.get(node, self._arrival) > since}

    def poll(self) -> None:
        present = self.look()
        for reply in self._grid.pull_messages(list(self._asked)):
            self._admit(self._asked.pop(reply.metadata.reply_to_message_id), reply)
        receipts = self._grid.pull_messages(list(self._handed)) if self._handed else ()
        self._handed -= {reply.metadata.reply_to_message_id for reply in receipts}
        new = present - self._joined.everyone - set(self._asked.values())
        if due := [node for node in new if time.monotonic() >= self._declined.get(node, 0)]:
            content = messages.request(self._plan)
            ids = self._grid.push_messages([self.message(content, node, Ask.JOIN) for node in due])
            self._asked |= dict(zip(ids, due, strict=True))
            for node in due:
                gone = {} if node in self._declined else {"declined": None}
                self._activity.note(node, step="preparing", **gone)

    def pause(self) -> None:
        """A look takes longer with more sites, and must leave the listener time to let them in."""
        time.sleep(_POLL_SECONDS * (1 + len(self.names) / 500))

    def gather(self) -> None:
        """Wait for every site: for a while if it has not connected, for longer if it prepares."""
        federation, started = self._plan.federation, time.monotonic()
        with self._activity.waiting("join") as awaiting:
            while True:
                self.poll()
                enrolled, waited = self._grid.enrolled().keys(), time.monotonic() - started
                missing = enrolled - self._joined.everyone
                preparing = missing & set(self._asked.values())
                absent = missing - set(self._declined)
                short = absent or len(enrolled) < federation.clients
                if not (
                    (preparing and waited < federation.prepare_timeout)
                    or (short and time.monotonic() - self._arrival < federation.start_timeout)
                ):
                    break
                awaiting(absent | preparing)
                self.pause()
        if missing:
            log.warning("Starting without %s.", self.listed(missing))

    def wait_for(self, needed: Callable[[set[int]], Collection[int]]) -> None:
        """Wait while `needed` picks any from the sites that are expected back."""
        self.poll()
        with self._activity.waiting("return") as awaiting:
            while awaited := needed(self.expected()):
                awaiting(awaited)
                self.pause()
                self.poll()

    def wait_for_enough(self) -> None:
        """Rounds with nobody in them would use up the plan, so the run waits for sites instead."""
        needed, joined = self._plan.fewest_sites, self._joined
        limit = self._plan.federation.start_timeout
        deadline = time.monotonic() + limit
        self.poll()
        with self._activity.waiting("quorum", limit) as awaiting:
            while len(able := self.trainers()) < needed:
                problem = f"a round needs {needed} sites that can train, and there are {len(able)}."
                unable = joined.public | joined.watching | {*self._declined, *joined.excluded}
                possible = self._grid.enrolled().keys() - unable
                if unable - joined.public and len(possible) < needed:
                    raise TooFewSitesError(
                        f"{problem} The others refused the plan, lack the capacity that it asks "
                        "for, have spent their budget, or were excluded."
                    )
                if time.monotonic() > deadline:
                    raise UpstanderError(
                        f"{problem} Start the server again when the others are back, "
                        "or with --finish to end the run with the model so far."
                    )
                awaiting(possible - set(able))
                self.pause()
                self.poll()

    def _admit(self, node: int, reply: Message) -> None:
        try:
            content = messages.content_of(reply)
            if "public" in content:
                self._joined.public.add(node)
            else:
                counts = messages.read_vector(content.get("vector"), len(self._plan.model.labels))
                rows = max(float(counts.sum()), 0.0)
                self.claims[node] = min(rows, self._plan.federation.max_site_rows)
                self._weights = None
        except Rejected as error:
            reason = error.reason
            # A site cannot say that its budget is spent when only its new messages were counted.
            if reason is Reason.BUDGET_SPENT and self._plan.resolved.min_new:
                reason = Reason.NOTHING_NEW
            if reason is Reason.NOTHING_NEW:
                log.info("%s has too few new messages, and sits this run out.", self.name(node))
            else:
                log.warning("%s did not join: %s.", self.name(node), reason.words)
            stays = reason in (Reason.BUDGET_SPENT, Reason.LACKS_CAPACITY, Reason.NOTHING_NEW)
            self._activity.note(node, step="watches" if stays else None, declined=reason)
            if stays:
                self._joined.watching.add(node)
            elif reason is not Reason.DISCONNECTED:
                self._declined[node] = time.monotonic() + _RETRY_SECONDS
            return
        self._declined.pop(node, None)
        self._activity.heard(node)
        step = "trains" if node in self.claims else "validates"
        self._activity.note(node, step=step, declined=None)
        if self._current and node in self.claims and not self.received[self.name(node)]:
            handing = new_message(self._current, node, Ask.CURRENT)
            self._handed.update(self._grid.push_messages([handing]))
        ready = len(self.claims) + len(self._joined.public)
        log.info("%s is ready (%s of %s).", self.name(node), ready, len(self.names))


class TooFewSitesError(UpstanderError):
    """No waiting would bring enough sites."""
