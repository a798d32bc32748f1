"""What happened in a round, as a line of the log and a line of `rounds.jsonl`."""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flwr.app import Message, MetricRecord, RecordDict

from upstander_common import messages
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import PhaseName

log = logging.getLogger("upstander.server")


@dataclass(frozen=True)
class Accuracy:
    """`margin` is half of a 95% interval, for both the sample and any noise."""

    value: float
    margin: float
    rows: float
    source: str


@dataclass
class Round:
    number: int
    phase: PhaseName
    selected: list[int]
    max_bytes: int
    dropped: dict[int, Reason] = field(default_factory=dict)
    received: Counter[int] = field(default_factory=Counter)
    applied: bool = False
    attempts: int = 1
    accuracy: Accuracy | None = None
    started: float = field(default_factory=time.monotonic)

    def take(
        self,
        asked: Iterable[int],
        replies: Iterable[Message],
        use: Callable[[int, RecordDict], None],
    ) -> None:
        """Hand each reply to `use`. A site that is silent, over budget or rejected is dropped."""
        silent = set(asked)
        for reply in replies:
            node = reply.metadata.src_node_id
            if node not in silent:
                continue
            silent.remove(node)
            try:
                content = messages.content_of(reply)
                size = content.metric_records.get("wire", MetricRecord()).get("bytes")
                total = self.received[node] + (size if isinstance(size, int) else 0)
                if total > self.max_bytes:
                    raise Rejected(Reason.TOO_LARGE)
                use(node, content)
                self.received[node] = total
            except Rejected as error:
                self.dropped[node] = error.reason
        self.dropped |= dict.fromkeys(silent, Reason.LATE)


def report(path: Path, result: Round, names: Mapping[int, str], rounds: int) -> None:
    reasons = {names[node]: reason.words for node, reason in sorted(result.dropped.items())}
    largest = max(result.received.values(), default=0)
    seconds = round(time.monotonic() - result.started, 3)
    line = {
        "format_version": 1,
        "round": result.number,
        "phase": result.phase,
        "selected": [names[node] for node in result.selected],
        "dropped": list(reasons),
        "reasons": reasons,
        "applied": result.applied,
        "attempts": result.attempts,
        "largest_update_bytes": largest,
        "seconds": seconds,
        "accuracy": result.accuracy and vars(result.accuracy),
    }
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
    parts = [f"{len(result.selected) - len(reasons)} of {len(result.selected)} sites"]
    if not result.applied:
        parts.append("too few, so the model is unchanged")
    parts.append(f"largest update {largest:,} bytes, {seconds:.1f} s")
    if accuracy := result.accuracy:
        parts.append(f"{accuracy.source} accuracy {accuracy.value:.1%} ± {accuracy.margin:.1%}")
    if reasons:
        parts.append("dropped " + ", ".join(f"{name} ({why})" for name, why in reasons.items()))
    log.info("Round %s/%s (%s): %s", result.number, rounds, result.phase, "; ".join(parts))
