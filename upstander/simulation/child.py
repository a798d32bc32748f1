"""A process of a simulation: the server, or a worker that hosts some of the clients."""

import logging
import os
import sys
import threading
from pathlib import Path
from typing import Literal

from upstander_common.errors import UpstanderError
from upstander_common.settings import Settings

USERS_MISTAKE = 3


class Job(Settings):
    role: Literal["server", "worker"]
    out: Path
    sites: tuple[str, ...] = ()
    cache: Path | None = None
    number: int = 0
    cores: int = 0
    """How many all the workers share, or 0 for a worker that has its own."""


def main() -> None:
    """In a container the job is the argument. Otherwise it comes through a pipe from the parent."""
    job = Job.model_validate_json(sys.argv[1] if sys.argv[1:] else sys.stdin.readline())
    if not sys.argv[1:]:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("upstander").setLevel(logging.INFO)
    try:
        if job.role == "server":
            from upstander_server.app import serve

            serve(job.out / "server")
        else:
            from upstander.simulation.cores import Cores
            from upstander.simulation.worker import host_clients

            cores = Cores(job.out, job.number, job.cores) if job.cores else None
            host_clients(job.out, job.sites, job.cache, cores)
    except (UpstanderError, OSError) as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        os._exit(USERS_MISTAKE)
    os._exit(0)


def _exit_with_parent() -> None:
    """The pipe closes however the parent ends, even by kill -9."""
    sys.stdin.read()
    os._exit(1)


if __name__ == "__main__":
    main()
