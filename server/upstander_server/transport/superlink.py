"""A stock SuperLink's Grid, with its nodes known by the sites' certificates."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from upstander_common.errors import Reason, Rejected
from upstander_common.formats.folders import AUTHORITY, ServerSettings
from upstander_common.plan import ResolvedPlan
from upstander_common.secure_sum.identity import Trust
from upstander_common.wire import codec, messages
from upstander_common.wire.messages import Ask
from upstander_server.transport.sites import SiteGrid, node_of

log = logging.getLogger("upstander.server")

_POLL_SECONDS = 0.3
_RETRY_SECONDS = 30.0


class SuperLinkGrid(SiteGrid):
    """A SuperNode counts as a site once it has signed its own node id with that site's key."""

    def __init__(self, stock: Grid, folder: Path, plan: ResolvedPlan) -> None:
        self._stock, self._folder, self._plan = stock, folder, plan
        self._trust = Trust((folder / AUTHORITY).read_bytes())
        self._settings, self._looked = ServerSettings.of(folder), -math.inf
        self._online: set[int] = set()
        self._supernodes: dict[str, tuple[int, str]] = {}
        self._introducing: dict[str, int] = {}
        self._ask_again: dict[int, float] = {}
        self._requests: dict[str, Message] = {}
        self._overdue: dict[str, int] = {}

    def enrolled(self) -> dict[int, str]:
        return {node_of(name): name for name in self._settings.sites}

    def get_node_ids(self) -> list[int]:
        if time.monotonic() - self._looked > _POLL_SECONDS:
            self._look()
        return sorted(self._admitted().keys() - set(self._overdue.values()))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        supernodes, ids = {node_of(name): n for name, (n, _) in self._supernodes.items()}, []
        for message in messages:
            node, kind = message.metadata.dst_node_id, message.metadata.message_type
            key = self._push(message.content, supernodes[node], kind)
            self._requests[key] = codec.new_message(message.content, node, kind, key)
            ids.append(key)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        ids = list(message_ids)
        return [
            self._translated(reply) for reply in (self._stock.pull_messages(ids) if ids else ())
        ]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        waiting = set(self.push_messages(messages))
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            for reply in self.pull_messages(waiting):
                waiting.remove(reply.metadata.reply_to_message_id)
                yield reply
        self._overdue |= {key: self._requests[key].metadata.dst_node_id for key in waiting}

    def _push(self, content: RecordDict, supernode: int, kind: str) -> str:
        message = Message(content, supernode, kind, ttl=codec.TIME_TO_LIVE)
        (key,) = self._stock.push_messages([message])
        return key

    def _translated(self, reply: Message) -> Message:
        request = self._requests.pop(reply.metadata.reply_to_message_id)
        if reply.has_error():
            own = reply.error.reason == codec.OWN_ERROR
            reason = Reason.of(reply.error.code) if own else Reason.UNAVAILABLE
            return codec.error_reply(reason, request)
        reply.content["wire"] = MetricRecord({"bytes": codec.reply_bytes(reply)})
        return Message(reply.content, reply_to=request)

    def _admitted(self) -> dict[int, int]:
        sites, revoked = set(self._settings.sites), set(self._settings.revoked)
        return {
            node_of(name): supernode
            for name, (supernode, fingerprint) in self._supernodes.items()
            if supernode in self._online and name in sites and fingerprint not in revoked
        }

    def _look(self) -> None:
        self._settings, self._looked = ServerSettings.of(self._folder), time.monotonic()
        self._online = set(self._stock.get_node_ids())
        for late in self.pull_messages(self._overdue):
            del self._overdue[late.metadata.reply_to_message_id]
        for reply in (
            self._stock.pull_messages(list(self._introducing)) if self._introducing else ()
        ):
            self._meet(self._introducing.pop(reply.metadata.reply_to_message_id), reply)
        known = {*self._admitted().values(), *self._introducing.values()}
        for supernode in self._online - known:
            if self._looked >= self._ask_again.get(supernode, 0):
                self._ask_again[supernode] = self._looked + _RETRY_SECONDS
                key = self._push(messages.request(self._plan), supernode, Ask.INTRODUCE)
                self._introducing[key] = supernode

    def _meet(self, supernode: int, reply: Message) -> None:
        try:
            for name, proof in messages.read_parcel(messages.content_of(reply)).items():
                context = f"{self._plan.digest} {supernode}".encode()
                peer = self._trust.introduced(name, proof, context)
                if peer.fingerprint in self._settings.revoked or name not in self._settings.sites:
                    raise Rejected(Reason.REFUSED, f"{name} is revoked, or not enrolled.")
                self._supernodes[name] = supernode, peer.fingerprint
                log.info("%s connected, as SuperNode %s.", name, supernode)
        except Rejected as error:
            log.warning("SuperNode %s is not a site of this federation: %s", supernode, error)
