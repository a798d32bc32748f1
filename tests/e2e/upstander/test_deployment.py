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
    out, rows = tmp_path / "federation", messages(200)
    settings = ("--set=model.labels=none,rude", "--set=federation.rounds=10")
    assert cli("init", "--out", out, "--sites", 2, "--port", free_port(), *tiny, *settings)[0] == 0
    assert (out / "site-01" / "key.pem").stat().st_mode & 0o077 == 0
    commands = [
        [
            *UPSTANDER,
            "client",
            out / f"site-0{n}",
            "--data",
            write_rows(tmp_path / f"{n}.csv", rows[n::2]),
        ]
        for n in (1, 2)
    ]
    commands.append([sys.executable, "-c", WITHOUT_TORCH, "server", out / "server"])
    with ExitStack() as stack:
        processes = [subprocess.Popen(c, stderr=subprocess.PIPE, text=True) for c in commands]
        for process in processes:
            stack.callback(process.kill)
        logs = [process.communicate(timeout=240)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], logs
    assert logs[2].count("Round ") == 10
    assert (
        load_model(out / "site-02" / "model")[1] == load_model(out / "server" / "model")[1]
    ).all()
    report = json.loads(cli("privacy", out / "site-01", "--json")[1])
    assert 0.97 < oracle_epsilon(report["events"], report["delta"]) <= report["epsilon"] <= 1
