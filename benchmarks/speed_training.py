"""The speed benchmark's rows on training."""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import federation
from benchmarks.peers.stack import private_steps
from benchmarks.timing import apart, peak_megabytes, ratios, spread
from upstander.provision.draft import Draft
from upstander.provision.folders import provision
from upstander.provision.resolve import resolve
from upstander.simulation.processes import free_port
from upstander_client.privacy.mechanism import Mechanism
from upstander_client.recipes import compile_recipe
from upstander_client.recipes.schedule import Schedule
from upstander_common.wire.messages import Task
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.split import write_csv
from upstander_detector.files.table import Table

Batches = Sequence[Sequence[Example]]

_BATCH = 32
_ONE_STEP = ("training.adapters.sample_rate=1", "training.adapters.local_steps=1")


def whole_federation(data: Path, out: Path, options: list[str], steps: int) -> dict[str, Any]:
    """With fewer steps than an epoch has, the peer's epoch is projected from them."""
    examples = _examples(data)
    batches = _batches(examples, min(steps + 1, len(examples) // _BATCH))
    seconds, memory = _peer_steps(batches)
    epoch = np.mean(seconds) / _BATCH * len(examples) / 60
    error = np.std(seconds) / np.mean(seconds) / np.sqrt(len(seconds))
    before = psutil.cpu_times()
    ours = federation.simulate(data, out, options)
    after = psutil.cpu_times()
    times_faster = epoch / (ours["minutes"] or 0)
    return ours | {
        "idle_share_of_cores": (after.idle - before.idle) / (sum(after) - sum(before)),
        "peer": {"epoch_minutes": epoch, "steps_timed": len(seconds), "megabytes": memory},
        "times_faster": {"value": times_faster, "margin": 1.96 * error * times_faster},
    }


def training_step(data: Path, steps: int) -> dict[str, Any]:
    return step_beside_opacus(_examples(data), steps)


def step_beside_opacus(examples: Sequence[Example], steps: int) -> dict[str, Any]:
    batches = _batches(examples, steps + 1)
    theirs, their_memory = _peer_steps(batches)
    (_, *ours), memory = apart(_our_steps, batches)
    return {
        "messages_a_second": spread(_BATCH / s for s in ours),
        "peer_messages_a_second": spread(_BATCH / s for s in theirs),
        "times_faster": ratios(theirs, ours),
        "megabytes": memory,
        "peer_megabytes": their_memory,
    }


def growth(data: Path, rows: int) -> dict[str, Any]:
    """A real client from a cold cache, for 10 rounds, on a shard and on ten times that."""
    examples = _examples(data)
    small, large = (_one_client(examples[:count]) for count in (rows, 10 * rows))
    return {"small": small, "large": large, "over": {key: large[key] / small[key] for key in small}}


def _examples(data: Path) -> list[Example]:
    examples = clean(Table(data / "train.csv")).examples
    random.Random(0).shuffle(examples)
    return examples


def _batches(examples: Sequence[Example], count: int) -> Batches:
    return [examples[i * _BATCH : (i + 1) * _BATCH] for i in range(count)]


def _peer_steps(batches: Batches) -> tuple[list[float], int]:
    plan = Draft.load().plan()
    rows = [[(e.text, plan.model.labels.index(e.label)) for e in batch] for batch in batches]
    seconds, memory = apart(private_steps, plan, rows)
    return seconds[1:], memory


def _our_steps(batches: Batches) -> Iterator[float]:
    """One private step on the adapters of the default plan, for each batch."""
    plan = resolve(Draft.load(overrides=_ONE_STEP).plan())
    recipe, task = compile_recipe(plan), Task(phase="adapters", rows=10_000)
    vector = np.random.default_rng(0).normal(0, 0.1, recipe.ensemble.layout.size).astype(np.float32)
    for batch in batches:
        shard = recipe.shard(batch)
        schedule = Schedule(plan, recipe, task, np.array([float(_BATCH)]))
        started = time.perf_counter()
        schedule.update(Mechanism.for_experiment(plan, bytes(32)), lambda own=shard: own, vector)
        yield time.perf_counter() - started


def _one_client(examples: Sequence[Example]) -> dict[str, float]:
    settings = ("federation.clients=1", "federation.rounds=10", "training.public_examples=false")
    command, memory = [sys.executable, "-m", "upstander"], 0
    with tempfile.TemporaryDirectory() as scratch:
        out, shard = Path(scratch, "run"), Path(scratch, "shard.csv")
        provision(
            out, resolve(Draft.load(overrides=settings).plan()), "127.0.0.1", free_port(), False
        )
        write_csv(shard, examples)
        with subprocess.Popen(
            [*command, "server", out / "server"], stderr=subprocess.DEVNULL
        ) as server:
            started, joining = (
                time.monotonic(),
                [*command, "client", out / "site-01", "--data", shard],
            )
            with subprocess.Popen(joining, stderr=subprocess.DEVNULL) as client:
                while client.poll() is None:
                    with suppress(OSError):
                        memory = max(memory, peak_megabytes(client.pid))
                    time.sleep(0.1)
            if client.returncode:
                server.kill()
                raise RuntimeError("the client failed")
            return {
                "rows": len(examples),
                "seconds": time.monotonic() - started,
                "megabytes": memory,
            }
