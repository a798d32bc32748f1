"""Starting, watching and ending a simulation's processes."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import torch

from upstander.simulation.child import USERS_MISTAKE, Job
from upstander_client.model.ensemble import best_device
from upstander_common.errors import UpstanderError

# Each worker holds its own copy of the members.
_MAX_WORKERS = 4


class Processes:
    """Guarantee: none outlives the `with` block, or this process."""

    def __init__(self, out: Path) -> None:
        self.encoded: dict[str, float] = {}
        self._out = out
        self._children: list[tuple[subprocess.Popen[str], Path]] = []

    def start(self, rows_by_site: Mapping[str, int], cache: Path | None) -> None:
        self._spawn(Job(role="server", out=self._out), self._out / "server" / "server.log", 1)
        cores = torch.get_num_threads()
        count = min(cores, _MAX_WORKERS, len(rows_by_site)) if best_device().type == "cpu" else 1
        workers: list[list[str]] = [[] for _ in range(count)]
        for site in sorted(rows_by_site, key=lambda site: -rows_by_site[site]):
            min(workers, key=lambda sites: sum(rows_by_site[s] + 1 for s in sites)).append(site)
        for number, sites in enumerate(workers, 1):
            job = Job(role="worker", out=self._out, sites=tuple(sites), cache=cache)
            self._spawn(job, self._out / f"clients-{number}.log", cores // count)

    def running(self) -> bool:
        """Raises with the cause if one has failed."""
        for child, log in self._children:
            if child.poll() == USERS_MISTAKE:
                if "the run cannot go on" in (cause := _last_line(log)):
                    continue  # The server is about to end, and knows why.
                raise UpstanderError(cause)
            if child.returncode:
                raise UpstanderError(
                    f"a process of the simulation ended with status {child.returncode}. See {log}."
                )
        return any(child.returncode is None for child, _ in self._children)

    def _spawn(self, job: Job, log: Path, threads: int) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        # Clients take turns, so they can reuse each other's freed memory.
        limits["MALLOC_ARENA_MAX"] = "1"
        with log.open("w") as errors:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "upstander.simulation.child"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | limits,
                start_new_session=True,
            )
        self._children.append((child, log))
        print(job.model_dump_json(), file=child.stdin, flush=True)
        threading.Thread(target=self._listen, args=(child.stdout,), daemon=True).start()

    def _listen(self, lines: IO[str]) -> None:
        for line in lines:
            with suppress(ValueError):  # A library may print a line of its own.
                site, share = line.split()
                self.encoded[site] = float(share)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child, _log in self._children:
            child.kill()
        for child, _log in self._children:
            child.wait()


def _last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]
