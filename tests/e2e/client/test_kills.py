import json
import subprocess
import sys
from pathlib import Path

from tests.tiny import messages, write_rows


def test_after_fifteen_kills_the_ledger_holds_all_that_the_server_received(federation, tmp_path):
    fed = federation(
        *("federation.clients=1", "federation.rounds=10000", "federation.start_timeout=600"),
        "training.adapters.share_of_rounds=0",
    )
    data = write_rows(tmp_path / "data.csv", messages(30))
    command = [sys.executable, "-m", "tests.kill_loop", fed.out, data, "15"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True, timeout=400)
    kills = [json.loads(line) for line in output.splitlines()]
    assert len(kills) == 15
    assert all(kill["received"] <= kill["listed"] <= kill["booked"] for kill in kills)
    assert kills[-1]["received"] >= 30
    # An update that died with its client stays paid for.
    unsent = [kill["booked"] - kill["listed"] for kill in kills]
    assert [unsent[n] - unsent[n - 1] for n, kill in enumerate(kills) if kill["aimed"]] == [1] * 3
