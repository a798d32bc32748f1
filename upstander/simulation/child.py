"""A process of a simulation: the server, or a worker that hosts some of the clients."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from upstander_common.errors import UpstanderError
from upstander_common.garbage import collect_seldom
from upstander_common.settings import Settings

USERS_MISTAKE = 3
_POLL_SECONDS = 0.1


class Job(Settings):
    """Paths are text, since one inside a container is not of the kind that Windows has."""

    role: Literal["server", "worker"]
    out: str
    sites: tuple[str, ...] = ()
    cache: str | None = None
    number: int = 0
    cores: int = 0
    """How many all the workers share, or 0 for a worker that has its own."""
    parent: int | None = None
    """The process that this one must not outlive."""


def main() -> None:
    """In a container the job is the argument. Otherwise it is the standard input."""
    collect_seldom()
    job = Job.model_validate_json(sys.argv[1] if sys.argv[1:] else sys.stdin.buffer.read())
    out, cache = Path(job.out), Path(job.cache) if job.cache else None
    if job.parent:
        threading.Thread(target=_exit_with, args=(job.parent,), daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("upstander").setLevel(logging.INFO)
    try:
        if job.role == "server":
            from upstander_server.app import serve

            serve(out / "server")
        else:
            from upstander.simulation.cores import Cores
            from upstander.simulation.worker import host_clients

            cores = Cores(out, job.number, job.cores) if job.cores else None
            host_clients(out, job.sites, cache, cores)
    except (UpstanderError, OSError) as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        os._exit(USERS_MISTAKE)
    os._exit(0)


def _exit_with(parent: int) -> None:
    """However it ends. Waiting on a pipe from it would, on Windows, stop libraries from loading."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main()
