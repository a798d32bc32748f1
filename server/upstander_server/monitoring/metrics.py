"""A run in Prometheus's text format. The counters are the run's own, and so survive a restart."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from upstander_server.monitoring.history import History
from upstander_server.monitoring.state import Name, state_of
from upstander_server.rounds.notes import now


def exposition(history: History) -> bytes:
    return generate_latest(_RunCollector(history))


@dataclass
class _RunCollector(Collector):
    history: History

    def collect(self) -> Iterator[Metric]:
        history, connected = self.history, self.history.connected or {}
        lines, planned = history.rounds, history.plan.federation.rounds
        for name, meaning, value in (
            ("rounds", "Rounds finished.", len(lines)),
            ("rounds_applied", "Rounds that reached a quorum.", sum(x["applied"] for x in lines)),
            ("round_seconds", "Time spent in rounds.", sum(x["seconds"] for x in lines)),
            ("update_bytes", "Bytes of the updates accepted.", sum(x["bytes"] for x in lines)),
        ):
            yield CounterMetricFamily(f"upstander_{name}", meaning, value)
        yield GaugeMetricFamily("upstander_rounds_planned", "Rounds in the plan.", planned)
        yield GaugeMetricFamily("upstander_sites_connected", "Sites connected.", len(connected))

        state = state_of(history)
        states = GaugeMetricFamily("upstander_state", "1 for the run's state.", labels=["state"])
        for each in Name:
            states.add_metric([each], each is state.name)
        awaited = GaugeMetricFamily(
            "upstander_waiting_for", "Sites that hold the run up.", labels=["site"]
        )
        for name in state.wait.sites if state.wait else ():
            awaited.add_metric([name], 1)
        waited = (now() - state.wait.since).total_seconds() if state.wait else 0
        yield GaugeMetricFamily("upstander_waiting_seconds", "How long they have.", waited)
        declined = GaugeMetricFamily(
            "upstander_declined", "Sites that did not join.", labels=["site", "reason"]
        )
        drops = Counter[str]()
        for site in history.sites:
            drops.update({reason: len(rounds) for reason, rounds in site.drops.items()})
            if site.note.declined:
                declined.add_metric([site.name, site.note.declined.words], 1)
        yield from (states, awaited, declined)

        dropped = CounterMetricFamily("upstander_dropped", "Updates left out.", labels=["reason"])
        for reason, count in drops.items():
            dropped.add_metric([reason], count)
        accuracy = GaugeMetricFamily("upstander_accuracy", "The latest.", labels=["source"])
        for source, found in history.progress.accuracy.items():
            accuracy.add_metric([source], found.value)
        epsilon = GaugeMetricFamily(
            "upstander_epsilon",
            "The server's upper bound for this run. The site's own ledger has what counts.",
            labels=["site"],
        )
        for site in history.sites:
            if site.role == "trains":
                epsilon.add_metric([site.name], math.inf if site.epsilon is None else site.epsilon)
        expiry = GaugeMetricFamily(
            "upstander_certificate_expiry_seconds", "Since 1970.", labels=["site"]
        )
        for name, end in connected.items():
            expiry.add_metric([name], end.timestamp())
        yield from (dropped, accuracy, epsilon, expiry)
