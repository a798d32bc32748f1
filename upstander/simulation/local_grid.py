"""Sites that live in this process: the real answers, with no socket, folder or ledger."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp.typing import Mod

from upstander.simulation.worker import dropping_out
from upstander_client.protocol.answers import answer
from upstander_client.protocol.participant import Participant
from upstander_client.protocol.summation import Summation
from upstander_client.protocol.validator import Validator
from upstander_common.errors import Rejected
from upstander_common.formats.folders import Credentials
from upstander_common.plan import ResolvedPlan
from upstander_common.wire import codec
from upstander_common.wire.messages import Ask
from upstander_server.transport.sites import SiteGrid, node_of


class LocalGrid(SiteGrid):
    def __init__(
        self,
        plan: ResolvedPlan,
        roles: Mapping[str, Participant | Validator],
        keys: Mapping[str, Credentials],
        mods: Mapping[str, Mod],
    ) -> None:
        self._plan, self._roles, self._mods = plan, roles, mods
        self._names = {node_of(name): name for name in sorted(roles)}
        self._sums = {name: Summation(partial(keys.__getitem__, name), ()) for name in roles}
        self._ids, self._replies = itertools.count(1), dict[str, Message]()

    def enrolled(self) -> Mapping[int, str]:
        return self._names

    def get_node_ids(self) -> list[int]:
        return list(self._names)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = {r.metadata.reply_to_message_id: r for r in self.send_and_receive(messages)}
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        context = Context(0, 0, {}, RecordDict(), {})
        for message in messages:
            node, kind = message.metadata.dst_node_id, message.metadata.message_type
            request = codec.new_message(message.content, node, kind, str(next(self._ids)))
            mod = self._mods.get(name := self._names[node]) or dropping_out(self._plan, name)
            yield mod(request, context, self._answer)

    def _answer(self, request: Message, _: Context) -> Message:
        name, ask = self._names[request.metadata.dst_node_id], Ask(request.metadata.message_type)
        try:
            content = answer(ask, request.content, self._roles[name], self._sums[name])
        except Rejected as error:
            return codec.error_reply(error.reason, request)
        reply = Message(content, reply_to=request)
        reply.content["wire"] = MetricRecord({"bytes": codec.reply_bytes(reply)})
        return reply
