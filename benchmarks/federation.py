"""Run `upstander simulate` on a split, and record accuracy, ε, bytes, time and memory.

Options that are not listed here, such as --set and --cache, go to `simulate`.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

_PEER_SAMPLE = 256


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


def peer_minutes(data: Path, model: Path) -> float:
    """Stock transformers reading every message once with the same members, from a sample."""
    import torch
    import transformers

    from upstander_client.data.table import Table
    from upstander_client.model.hub import locate
    from upstander_common.model_folder import load_model

    texts = [row.text for name in ("train", "val", "test") for row in Table(data / f"{name}.csv")]
    sample, seconds = list(islice(texts, _PEER_SAMPLE)), 0.0
    for member, revision in load_model(model)[0].model.revisions.items():
        folder, _ = locate(member, revision)
        tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
        network = transformers.AutoModel.from_pretrained(folder)
        started = time.monotonic()
        with torch.inference_mode():
            for start in range(0, len(sample), 32):
                batch = sample[start : start + 32]
                network(**tokeniser(batch, padding=True, truncation=True, return_tensors="pt"))
        seconds += time.monotonic() - started
    return seconds / len(sample) * len(texts) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="a folder with train.csv, val.csv and test.csv")
    parser.add_argument("out", type=Path, help="a new folder for the run")
    parser.add_argument("--peer", action="store_true", help="also time stock transformers")
    arguments, options = parser.parse_known_args()
    result = simulate(arguments.data, arguments.out, options)
    if arguments.peer:
        peer = peer_minutes(arguments.data, arguments.out / "model")
        result |= {"peer_minutes": peer, "time_over_peer": (result["minutes"] or 0) / peer}
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
