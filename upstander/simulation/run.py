"""`simulate`, from a corpus and a plan to a model and a summary."""

import json
import shutil
import socket
import time
from pathlib import Path
from typing import Any

from rich.console import Console

from upstander.provision.folders import PUBLIC_SITE, provision
from upstander.provision.resolve import resolve
from upstander.scoring import evaluate
from upstander.simulation.corpus import Corpus
from upstander.simulation.processes import Processes
from upstander.simulation.progress import read_rounds, watch
from upstander.simulation.worker import SHARD
from upstander_client.data.split import write_csv
from upstander_client.data.table import Table
from upstander_client.detector import Detector
from upstander_client.privacy.statement import statement
from upstander_common.files import write_atomically
from upstander_common.folders import MODEL, ROUNDS, site_names
from upstander_common.model_folder import guarantee
from upstander_common.plan import Plan


def simulate(
    corpus: Corpus,
    draft: Plan,
    out: Path,
    console: Console,
    cache: Path | None = None,
    seeded: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    started = time.monotonic()
    names = site_names(draft.federation.clients)
    dealt = corpus.deal(draft, (lambda line: None) if quiet else console.print)
    shards = dict(zip(names, dealt, strict=True))
    if corpus.val:
        shards[PUBLIC_SITE] = corpus.held[corpus.val].examples
    with console.status("Loading the members, which are downloaded the first time"):
        plan = resolve(draft, seeded)
    console.print(guarantee(plan))
    provision(out, plan, "127.0.0.1", _free_port(), public_site=corpus.val is not None)
    for name, shard in shards.items():
        write_csv(out / name / SHARD, shard, authors=plan.privacy.unit == "author")
    rows_by_site = {name: len(shard) for name, shard in shards.items()}
    try:
        with Processes(out) as processes:
            processes.start(rows_by_site, cache)
            watch(processes, plan, out, rows_by_site, console)
    finally:
        for name in shards:
            shutil.rmtree(out / name / "cache", ignore_errors=True)
    shutil.copytree(out / "server" / MODEL, out / MODEL)
    shutil.copy(out / "server" / ROUNDS, out / ROUNDS)
    rounds, test = read_rounds(out / ROUNDS), None
    if corpus.test:
        with console.status("Scoring the test file"):
            test = evaluate(Detector.load(out / MODEL), Table(corpus.test, corpus.columns))
    summary = {
        "format_version": 1,
        "rounds": len(rounds),
        "largest_update_bytes": max(line["largest_update_bytes"] for line in rounds),
        "seconds": round(time.monotonic() - started, 1),
        "accuracy": rounds[-1]["accuracy"],
        "test": test,
        "sites": {name: statement(out / name) | {"rows": rows_by_site[name]} for name in names},
    }
    write_atomically(out / "summary.json", json.dumps(summary, indent=1).encode())
    return summary


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
