"""The process that compares and fits models after a run, apart from the client.

Guarantee: the client learns nothing from it. It never waits for it, and ends it before a run's work
begins, so that the two share neither the folder nor the machine.
"""

import json
import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_detector.files.header import Columns

UNFINISHED = ".after-run.json"

_NICENESS = 10


@dataclass(frozen=True)
class Job:
    folder: Path
    data: Path | None
    columns: Columns
    explain: int = 0
    json_logs: bool = False

    def start(self, run: str, gently: bool = True) -> "subprocess.Popen[bytes]":
        """`gently` is for when a client stays on this machine."""
        command = [sys.executable, "-P", "-m", "upstander.cli.after_run"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE)
        # It does nothing until it has its orders, so it never runs unrecorded.
        assert process.stdin
        with suppress(psutil.NoSuchProcess, BrokenPipeError), process.stdin as pipe:
            began = psutil.Process(process.pid).create_time()
            record = {"run": run, "pid": process.pid, "began": began}
            write_atomically(self.folder / UNFINISHED, json.dumps(record).encode())
            pickle.dump((self, run, gently), pipe)
        return process

    def work(self, run: str, gently: bool) -> None:
        """In the other process. A failure is for the operator's log alone."""
        if gently and hasattr(os, "nice"):
            os.nice(_NICENESS)
        from upstander.sites.opening import open_for_fitting
        from upstander.sites.personal import after_run
        from upstander_client.site.folder import lock_of

        log = logging.getLogger("upstander.after_run")
        logging.getLogger("upstander.data").setLevel(logging.ERROR)  # The client has said it all.
        try:
            with (
                lock_of(self.folder, wait=True) as lock,
                open_for_fitting(self.folder, self.data, self.columns, lock) as site,
            ):
                after_run(site, run, self.explain)
        except UpstanderError as error:
            log.error("The work that follows a run failed: %s", error)
        except Exception:
            log.exception("The work that follows a run failed.")
        (self.folder / UNFINISHED).unlink(missing_ok=True)


def interrupt(folder: Path) -> str | None:
    """Kills the folder's job if it is running. Returns the run whose job is still to be done."""
    try:
        record = json.loads((folder / UNFINISHED).read_bytes())
    except FileNotFoundError:
        return None
    with suppress(psutil.Error):
        # A process's number is used again, but not with the same start.
        if (process := psutil.Process(record["pid"])).create_time() == record["began"]:
            process.kill()
            process.wait(1)
    return str(record["run"])
