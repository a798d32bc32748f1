"""A connector's process, for the tests of each platform."""

import os
import subprocess
from contextlib import contextmanager

from tests.harness import until


@contextmanager
def connected(command, log, **secrets):
    """It is killed at the end, with no chance to tidy up."""
    with log.open("w") as file:
        process = subprocess.Popen(
            [*map(str, command)], stdout=file, stderr=file, env=os.environ | secrets
        )
    try:
        until(lambda: "Reading " in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
