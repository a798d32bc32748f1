"""A simulation's progress bar, with an estimate of the time left."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from upstander.simulation.runtime import Runtime
from upstander_common.formats.folders import ROUNDS
from upstander_common.plan import Plan
from upstander_server.rounds.record import Line, read_rounds

# The time of one example's gradient, over the time to encode it. Only a first guess for a phase.
_RELATIVE_COST = {"heads": 0.005, "adapters": 1.3}
_ENOUGH_TO_ESTIMATE = 0.03
_REFRESH_SECONDS = 0.2
_PLAIN_LINE_SECONDS = 20


def seconds_left(
    plan: Plan, elapsed: float, encoded: float, rounds: Sequence[Line]
) -> float | None:
    """`encoded` is the share of messages encoded. A phase's own rounds replace the first guess."""
    if encoded < _ENOUGH_TO_ESTIMATE:
        return None
    encoding = max(elapsed - sum(line["seconds"] for line in rounds), 0.0) / encoded
    left = encoding * (1 - encoded)
    current = plan.phases.index(rounds[-1]["phase"]) if rounds else 0
    for phase in plan.phases[current:]:
        done = [line["seconds"] for line in rounds if line["phase"] == phase]
        passes = plan.federation.participation * plan.phase(phase).sample_rate * plan.steps(phase)
        each = sum(done) / len(done) if done else encoding * passes * _RELATIVE_COST[phase]
        left += each * (plan.rounds(phase) - len(done))
    return left


def watch(
    runtime: Runtime, plan: Plan, out: Path, rows_by_site: Mapping[str, int], console: Console
) -> None:
    """Until the run ends. Where there is no terminal, a plain line now and then."""
    columns = (TextColumn("{task.description}"), BarColumn(20), TaskProgressColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    last_line, earlier = time.monotonic(), read_rounds(out / "server" / ROUNDS)
    started = last_line - sum(line["seconds"] for line in earlier)
    with bar:
        task = bar.add_task("Starting", total=1)
        while runtime.running():
            elapsed, rounds = time.monotonic() - started, read_rounds(out / "server" / ROUNDS)
            done = sum(runtime.encoded.get(site, 0) * n for site, n in rows_by_site.items())
            encoded = done / max(sum(rows_by_site.values()), 1)
            left = seconds_left(plan, elapsed, encoded, rounds)
            status = f"Encoding messages: {encoded:.0%}"
            if encoded == 1 and not rounds:
                status, left = "Training round 1", None
            if rounds:
                status = f"Round {len(rounds)}/{plan.federation.rounds} ({rounds[-1]['phase']})"
                if scored := [line["accuracy"] for line in rounds if line["accuracy"]]:
                    status += f", accuracy {scored[-1]['value']:.1%}"
            if left is not None:
                status += f", about {timedelta(seconds=round(left))} left"
            bar.update(
                task, description=status, completed=elapsed / (elapsed + left) if left else 0
            )
            if bar.disable and time.monotonic() - last_line > _PLAIN_LINE_SECONDS:
                console.print(status)
                last_line = time.monotonic()
            time.sleep(_REFRESH_SECONDS)
