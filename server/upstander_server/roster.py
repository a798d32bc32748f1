"""Which sites have joined the run, and how much data each says it has."""

import logging
import time
from collections.abc import Mapping

from flwr.app import Message
from flwr.serverapp import Grid

from upstander_common import messages
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.messages import Ask
from upstander_common.plan import ResolvedPlan
from upstander_common.wire import new_message

log = logging.getLogger("upstander.server")

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 10.0


class Roster:
    """Joining never holds up a round: a site is asked when it connects, and counts once ready."""

    def __init__(self, plan: ResolvedPlan, grid: Grid, names: Mapping[int, str]) -> None:
        self.names = names
        self.weights: dict[int, float] = {}
        self._plan, self._grid = plan, grid
        self._public: set[int] = set()
        self._spent: set[int] = set()
        self._declined: dict[int, float] = {}
        self._asked: dict[str, int] = {}

    def trainers(self) -> list[int]:
        return [n for n in self._grid.get_node_ids() if n in self.weights and n not in self._spent]

    def validators(self) -> list[int]:
        return [node for node in self._grid.get_node_ids() if node in self._public]

    def poll(self) -> None:
        for reply in self._grid.pull_messages(list(self._asked)):
            self._admit(self._asked.pop(reply.metadata.reply_to_message_id), reply)
        settled = {*self.weights, *self._public, *self._spent, *self._asked.values()}
        for node in set(self._grid.get_node_ids()) - settled:
            if time.monotonic() >= self._declined.get(node, 0):
                join = new_message(messages.request(self._plan), node, Ask.JOIN)
                self._asked |= dict.fromkeys(self._grid.push_messages([join]), node)

    def gather(self) -> None:
        """Wait for every site: for a while if it has not connected, for longer if it prepares."""
        federation, started = self._plan.federation, time.monotonic()
        log.info("Waiting for %s sites.", len(self.names))
        while missing := set(self.names) - {*self.weights, *self._public, *self._spent}:
            waited = time.monotonic() - started
            preparing = missing & set(self._asked.values()) and waited < federation.prepare_timeout
            expected = missing - set(self._declined) and waited < federation.start_timeout
            if not (preparing or expected):
                log.warning("Starting without %s.", ", ".join(sorted(map(self.name, missing))))
                break
            time.sleep(_POLL_SECONDS)
            self.poll()

    def wait_for_enough(self) -> None:
        """Rounds with nobody in them would use up the plan, so the run waits for sites instead."""
        needed = self._plan.fewest_sites
        deadline = time.monotonic() + self._plan.federation.start_timeout
        self.poll()
        while len(self.trainers()) < needed:
            possible = set(self.names) - self._public - self._spent - set(self._declined)
            if len(possible) < needed or time.monotonic() > deadline:
                raise TooFewSitesError(
                    f"a round needs {needed} sites that can train, and there are "
                    f"{len(self.trainers())}. The others are away, refused the plan, "
                    "or have spent their budget."
                )
            time.sleep(_POLL_SECONDS)
            self.poll()

    def name(self, node: int) -> str:
        return self.names[node]

    def _admit(self, node: int, reply: Message) -> None:
        try:
            content = messages.content_of(reply)
            if "public" in content:
                self._public.add(node)
            else:
                counts = messages.read_vector(content.get("vector"), len(self._plan.model.labels))
                self.weights[node] = max(float(counts.sum()), 0.0)
        except Rejected as error:
            log.warning("%s did not join: %s.", self.name(node), error.reason.words)
            if error.reason is Reason.BUDGET_SPENT:
                self._spent.add(node)
            elif error.reason is not Reason.DISCONNECTED:
                self._declined[node] = time.monotonic() + _RETRY_SECONDS
            return
        self._declined.pop(node, None)
        ready = len(self.weights) + len(self._public)
        log.info("%s is ready (%s of %s).", self.name(node), ready, len(self.names))


class TooFewSitesError(UpstanderError):
    """The run cannot go on."""
