"""Run `upstander simulate` on a split, and record accuracy, ε, bytes, time and memory.

Options that are not listed here, such as --set and --cache, go to `simulate`.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def simulate(data: Path, out: Path, options: list[str]) -> dict[str, float | None]:
    command = [sys.executable, "-m", "upstander", "simulate", "--out", str(out), *options]
    for flag, name in (("--data", "train"), ("--val", "val"), ("--test", "test")):
        command += [flag, str(data / f"{name}.csv")]
    started, peak = time.monotonic(), 0
    with psutil.Popen(command, stdout=sys.stderr) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                family = [run, *run.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.25)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    summary = json.loads((out / "summary.json").read_text())
    spent = [site["epsilon"] for site in summary["sites"].values()]
    return {
        "validation_accuracy": summary["accuracy"]["value"],
        "test_accuracy": summary["test"]["accuracy"],
        "test_macro_f1": summary["test"]["macro_f1"],
        "highest_epsilon": None if None in spent else max(spent),
        "largest_update_bytes": summary["largest_update_bytes"],
        "minutes": (time.monotonic() - started) / 60,
        "peak_gigabytes": peak / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="a folder with train.csv, val.csv and test.csv")
    parser.add_argument("out", type=Path, help="a new folder for the run")
    arguments, options = parser.parse_known_args()
    print(json.dumps(simulate(arguments.data, arguments.out, options), indent=1))


if __name__ == "__main__":
    main()
