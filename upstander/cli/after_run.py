"""The entry point of a `Job`'s process, which gets its orders from its parent."""

import pickle
import sys
from contextlib import suppress

from upstander.cli.output import logging_to_stderr
from upstander_common.garbage import collect_seldom

if __name__ == "__main__":
    collect_seldom()
    with suppress(KeyboardInterrupt, EOFError):
        job, run, gently = pickle.load(sys.stdin.buffer)
        with logging_to_stderr(job.json_logs):
            job.work(run, gently)
