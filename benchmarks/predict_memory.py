"""Whether `predict`'s memory is flat: its peak on many rows over its peak on a tenth of them."""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

from upstander_detector.files.table import Table

FORMS = ("csv", "jsonl.gz", "json")


def write(path: Path, texts: Iterable[str]) -> None:
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerow(["id", "text"])
            csv.writer(file).writerows(enumerate(texts))
        elif path.suffix == ".json":
            file.write('{"messages": [')
            file.writelines("," * bool(n) + json.dumps({"text": t}) for n, t in enumerate(texts))
            file.write("]}")
        else:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)


def peak_megabytes(model: str, path: Path, rows: int, piped: bool) -> float:
    command = ["predict", "--model", model, "--json", "--data", "-" if piped else str(path)]
    with path.open("rb") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "upstander", *command], stdin=file, stdout=subprocess.PIPE
        )
    assert process.stdout is not None
    verdicts = sum(1 for _ in process.stdout)
    _, status, usage = os.wait4(process.pid, 0)
    if status or verdicts != rows:
        raise SystemExit(f"{path.name}: {verdicts:,} verdicts on {rows:,} rows.")
    return usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="Messages, which are repeated as often as needed.")
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    arguments = parser.parse_args()
    texts = [row.text for row in Table(arguments.data, labelled=False)]
    for form in arguments.forms:
        peaks, piped = [], form.endswith(".gz")
        for rows in (arguments.rows // 10, arguments.rows):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"messages.{form}")
                # The number keeps the copies apart, so that a cache would be seen to grow.
                write(path, (f"{t} {n}" for n, t in enumerate(islice(cycle(texts), rows))))
                peaks.append(peak_megabytes(arguments.model, path, rows, piped))
        small, large = peaks
        name = form + " through a pipe" * piped
        print(
            f"{name}: {small:.0f} MB, then {large:.0f} MB. Ratio {large / small:.2f}.", flush=True
        )


if __name__ == "__main__":
    main()
