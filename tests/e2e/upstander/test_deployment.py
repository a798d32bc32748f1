"""`init`, `server` and `client` as separate processes."""

import json
import subprocess
import sys
from contextlib import ExitStack

from tests.harness import UPSTANDER, free_port, oracle_epsilon
from tests.tiny import messages, write_rows
from upstander_common.formats.model_folder import load_model

WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, transformers=None, opacus=None);"
    "from upstander.cli import main; main()"
)


def test_separate_processes_complete_a_run_and_the_server_needs_no_torch(cli, tmp_path, tiny):
    out, rows = tmp_path / "federation", messages(50)
    settings = ("--set=model.labels=none,rude", "--set=federation.rounds=3")
    assert cli("init", "--out", out, "--sites", 1, "--port", free_port(), *tiny, *settings)[0] == 0
    assert (out / "site-01" / "key.pem").stat().st_mode & 0o077 == 0
    commands = [
        [*UPSTANDER, "client", out / "site-01", "--data", write_rows(tmp_path / "a.csv", rows)]
    ]
    commands.append([sys.executable, "-c", WITHOUT_TORCH, "server", out / "server"])
    with ExitStack() as stack:
        processes = [subprocess.Popen(c, stderr=subprocess.PIPE, text=True) for c in commands]
        for process in processes:
            stack.callback(process.kill)
        logs = [process.communicate(timeout=240)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], logs
    assert logs[1].count("Round ") == 3
    assert (
        load_model(out / "site-01" / "model")[1] == load_model(out / "server" / "model")[1]
    ).all()
    report = json.loads(cli("privacy", out / "site-01", "--json")[1])
    assert 0.97 < oracle_epsilon(report["events"], report["delta"]) <= report["epsilon"] <= 1
