"""Starting, watching and ending a simulation's processes."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import torch

from upstander.simulation.child import Job
from upstander.simulation.cores import BUSY
from upstander.simulation.runtime import Runtime
from upstander_common.formats.folders import PLAN
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout
from upstander_detector.torch.device import best_device

# Each worker holds its own copy of the members.
_MAX_WORKERS = 4
# A site at work holds over a dozen copies of the vector, so with more values than this, one works.
_LARGE = 30_000_000


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Processes(Runtime):
    """Guarantee: none outlives the `with` block, or this process."""

    def __init__(self, out: Path) -> None:
        super().__init__(out)
        self._children: list[tuple[subprocess.Popen[str], Path]] = []

    def address(self) -> tuple[str, int]:
        return "127.0.0.1", free_port()

    def start(self, rows_by_site: Mapping[str, int], cache: Path | None) -> None:
        server = Job(role="server", out=str(self._out), parent=os.getpid())
        self._spawn(server, self._out / "server" / "server.log", 1)
        cores = torch.get_num_threads()
        count = min(cores, _MAX_WORKERS) if best_device().type == "cpu" else 1
        if Layout(ResolvedPlan.read(self._out / "server" / PLAN).resolved.tensors).size > _LARGE:
            count = 1
        count = min(count, len(rows_by_site))
        workers: list[list[str]] = [[] for _ in range(count)]
        for site in sorted(rows_by_site, key=lambda site: -rows_by_site[site]):
            min(workers, key=lambda sites: sum(rows_by_site[s] + 1 for s in sites)).append(site)
        (self._out / BUSY).write_bytes(bytes(count))
        for number, sites in enumerate(workers):
            own = {"sites": tuple(sites), "cache": cache and str(cache), "number": number}
            job = server.model_copy(update={"role": "worker", "cores": cores} | own)
            self._spawn(job, self._out / f"clients-{number + 1}.log", cores // count)

    def statuses(self) -> list[tuple[int | None, Path]]:
        return [(child.poll(), log) for child, log in self._children]

    def _spawn(self, job: Job, log: Path, threads: int) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        # Clients take turns, so they can reuse each other's freed memory.
        limits["MALLOC_ARENA_MAX"] = "1"
        limits["TOKENIZERS_PARALLELISM"] = "false"
        with log.open("ab") as errors, tempfile.TemporaryFile() as given:
            given.write(job.model_dump_json().encode())
            given.seek(0)
            child = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", "upstander.simulation.child"],
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=errors,
                encoding="utf-8",
                errors="replace",
                env=os.environ | limits,
                # Ctrl-C is for the parent alone. Each system passes over the other's setting.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self._children.append((child, log))
        threading.Thread(target=self._listen, args=(child.stdout,), daemon=True).start()

    def _listen(self, lines: IO[str]) -> None:
        for line in lines:
            self.hear(line)

    def __exit__(self, *_: object) -> None:
        for child, _log in self._children:
            child.kill()
        for child, _log in self._children:
            child.wait()
        (self._out / BUSY).unlink(missing_ok=True)
