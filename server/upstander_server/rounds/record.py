"""What happened in a round, as a line of the log and a line of `rounds.jsonl`."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.app import Message, RecordDict

from upstander_common.errors import Reason, Rejected
from upstander_common.formats.model_folder import round_up
from upstander_common.formats.stored import Format
from upstander_common.plan import PhaseName
from upstander_common.wire import messages

log = logging.getLogger("upstander.server")

Line = dict[str, Any]

_IN_A_LINE = ("value", "margin", "rows", "source", "loss")


@dataclass(frozen=True)
class Accuracy:
    """`margin` is half of a 95% interval, for both the sample and any noise."""

    value: float
    margin: float
    rows: float
    source: str
    confusion: list[list[int]] | None = None
    loss: float | None = None
    flags: tuple[int, int, int, int] | None = None
    """On public data: abuse that is flagged and that is not, then the same of harmless rows."""
    round: int | None = None
    """When it was measured. A checkpoint may be too old to say."""


def interval(accuracy: Mapping[str, Any]) -> tuple[float, float]:
    """Agresti and Coull's, whose middle is nearer to a half than the accuracy is."""
    value, margin, rows = accuracy["value"], accuracy["margin"], accuracy["rows"]
    middle = (value * rows + 2) / (rows + 4)
    return min(max(middle - margin, 0), value), max(min(middle + margin, 1), value)


def with_interval(accuracy: Mapping[str, Any]) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(accuracy["value"], *interval(accuracy))


@dataclass
class Round:
    number: int
    phase: PhaseName
    selected: list[int]
    max_bytes: int
    dropped: dict[int, Reason] = field(default_factory=dict)
    received: Counter[int] = field(default_factory=Counter)
    shortened: list[int] = field(default_factory=list)
    excluded: list[int] = field(default_factory=list)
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
                total = self.received[node] + messages.size_of(content)
                if total > self.max_bytes:
                    raise Rejected(Reason.TOO_LARGE)
                use(node, content)
                self.received[node] = total
            except Rejected as error:
                self.dropped[node] = error.reason
        self.dropped |= dict.fromkeys(silent, Reason.LATE)


def line_of(result: Round, names: Mapping[int, str], epsilon: float | None) -> Line:
    reasons = dict(sorted((names[node], reason.words) for node, reason in result.dropped.items()))
    accuracy = result.accuracy and vars(result.accuracy)
    return {
        "format_version": Format.ROUNDS.version,
        "round": result.number,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "phase": result.phase,
        "selected": sorted(names[node] for node in result.selected),
        "dropped": list(reasons),
        "reasons": reasons,
        "shortened": sorted(names[node] for node in result.shortened),
        "excluded": sorted(names[node] for node in result.excluded),
        "applied": result.applied,
        "attempts": result.attempts,
        "bytes": result.received.total(),
        "largest_update_bytes": max(result.received.values(), default=0),
        "seconds": round(time.monotonic() - result.started, 3),
        "accuracy": accuracy and {key: accuracy[key] for key in _IN_A_LINE},
        "epsilon": epsilon,
    }


def used_in(line: Line) -> set[str]:
    """The sites whose updates moved the model."""
    return set(line["selected"]) - set(line["dropped"]) if line["applied"] else set()


def tell(line: Line, rounds: int) -> None:
    selected, reasons = line["selected"], line["reasons"]
    parts = [f"{len(selected) - len(reasons)} of {len(selected)} sites"]
    if not line["applied"]:
        parts.append("not applied, so the model is unchanged")
    largest = line["largest_update_bytes"]
    parts.append(f"{line['bytes']:,} bytes (largest {largest:,}) in {line['seconds']:.1f} s")
    if accuracy := line["accuracy"]:
        parts.append(f"{accuracy['source']} accuracy {with_interval(accuracy)}")
    epsilon = line["epsilon"]
    bound = "unbounded" if epsilon is None else f"≤ {round_up(epsilon):g} (the server's bound)"
    parts.append(f"this run's ε {bound}")
    parts.append("selected " + ", ".join(selected))
    if reasons:
        parts.append("dropped " + ", ".join(f"{name} ({why})" for name, why in reasons.items()))
    if line["shortened"]:
        parts.append("over the norm bound " + ", ".join(line["shortened"]))
    if line["excluded"]:
        parts.append("excluded from now on " + ", ".join(line["excluded"]))
    summary = (line["round"], rounds, line["phase"], "; ".join(parts))
    log.info("Round %s/%s (%s): %s", *summary, extra={"fields": line})


def read_rounds(path: Path, most: int | None = None) -> list[Line]:
    """A last line that is still being written is left out."""
    data = path.read_bytes() if path.exists() else b""
    return [Format.ROUNDS.decode(line, path) for line in data.split(b"\n")[:-1][:most]]
