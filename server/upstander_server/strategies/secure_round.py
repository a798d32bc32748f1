"""A round whose updates reach the server only as a secure sum."""

from collections.abc import Callable, Mapping
from functools import partial

from flwr.serverapp import Grid

from upstander_common.errors import Reason
from upstander_common.secure_sum.collector import Collector
from upstander_common.secure_sum.identity import Trust
from upstander_common.secure_sum.party import Parcel
from upstander_common.secure_sum.quantise import dequantise, grid, sum_context
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask, Task
from upstander_server.strategies.fedavg import FedAvg

_ATTEMPTS = 2


def secure_round(link: Grid, strategy: FedAvg, trust: Trust, number: int) -> None:
    strategy.begin_round(number)
    plan, phase, result = strategy.plan, strategy.phase, strategy.round
    nodes = {strategy.roster.name(node): node for node in result.selected}
    invited = result.selected
    shared = {
        "round_weight": strategy.round_weight(),
        "start": messages.digest(strategy.optimiser.current),
    }
    for attempt in range(_ATTEMPTS):
        task = strategy.task().model_copy(update=shared | {"attempt": attempt})
        collector = Collector(trust, sum_context(plan, task), plan.threshold, strategy.size)
        asked_to_train: set[int] = set()
        exchange = partial(_exchange, link, strategy, task, nodes, asked_to_train)
        total = collector.collect(map(strategy.roster.name, invited), exchange)
        if total is not None:
            survivors = [nodes[name] for name in collector.survivors]
            # A site that left after sending its masked update is in the sum all the same.
            result.dropped = {n: why for n, why in result.dropped.items() if n not in survivors}
            strategy.apply_sum(dequantise(total, grid(plan, phase)), survivors)
            return
        if attempt + 1 == _ATTEMPTS:
            return
        connected = set(strategy.roster.trainers())
        again = [n for n in invited if n in connected and result.dropped.get(n) is not Reason.LATE]
        if not (invited := strategy.selection.retry(again, asked_to_train, phase)):
            return
        result.attempts += 1
        result.received.clear()
        result.dropped = {
            node: result.dropped.get(node, Reason.BUDGET_SPENT)
            for node in result.selected
            if node not in invited
        }


def _exchange(
    link: Grid,
    strategy: FedAvg,
    task: Task,
    nodes: Mapping[str, int],
    asked_to_train: set[int],
    ask: Ask,
    parcels: Mapping[str, Parcel],
    take: Callable[[str, Parcel], None],
) -> None:
    plan, roster = strategy.plan, strategy.roster
    asked = [nodes[name] for name in parcels]
    vector = None
    if ask is Ask.MASK:
        vector = messages.vector_record(strategy.optimiser.current)
        asked_to_train.update(asked)
    requests = [
        roster.message(messages.request(plan, task, vector, parcel), nodes[name], ask)
        for name, parcel in parcels.items()
    ]
    strategy.round.take(
        asked,
        link.send_and_receive(requests, timeout=plan.federation.deadline),
        lambda node, content: take(roster.name(node), messages.read_parcel(content)),
    )
