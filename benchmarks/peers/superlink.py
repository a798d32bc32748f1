"""Flower's own SuperLink and SuperNodes on loopback. They run without TLS, which favours them."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from upstander.simulation.processes import free_port


def round_seconds(nodes: int, rounds: int) -> list[float]:
    """The first round is left out, since it installs the app."""
    with ExitStack() as stack:
        home, link = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        (home / "config.toml").write_text(
            f'[superlink]\ndefault = "idle"\n[superlink.idle]\n'
            f'address = "127.0.0.1:{link}"\ninsecure = true\n'
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # Importing upstander has turned Flower's telemetry and update check off in this
        # environment.
        settings = os.environ | {"FLWR_HOME": str(home), "PATH": path}

        def start(*words: object) -> None:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            command = [*map(str, words), "--insecure"]
            stack.callback(_end, subprocess.Popen(command, env=settings, process_group=0, **quiet))

        start("flower-superlink", "--port", link, "--disable-runtime-dependency-installation")
        time.sleep(5)
        for _ in range(nodes):
            start("flower-supernode", "--superlink", f"127.0.0.1:{link}", "--port", free_port())
        app, options = Path(__file__).with_name("idle_flower"), f"nodes={nodes} rounds={rounds + 1}"
        command = ["flwr", "run", str(app), "--run-config", options, "--stream"]
        run = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=600)
    seconds = [float(found) for found in re.findall(r"round took ([\d.]+)", run.stdout)]
    if len(seconds) <= rounds:
        raise RuntimeError(f"Flower did not finish every round:\n{run.stdout}{run.stderr}")
    return seconds[1:]


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
