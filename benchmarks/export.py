"""How closely exports follow their original, and how large and quick they are beside it.

Each model runs in its own process. That of an export fails if anything imports torch.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from upstander_detector.detector import Detector
from upstander_detector.files.table import Row, Table
from upstander_detector.load import kind_of
from upstander_detector.model.starters import folder_of
from upstander_detector.scorer import open_model

ALONE = 100

Verdicts = list[dict[str, Any]]


def sample(data: Path, messages: int) -> list[Row]:
    rows = list(Table(data, labelled=False))
    random.Random(0).shuffle(rows)
    return rows[:messages]


def run(folder: Path, rows: list[Row]) -> dict[str, Any]:
    detector = Detector(open_model(folder))
    detector.predict("Das erste Urteil lädt alles, was die anderen brauchen.")
    started = time.process_time()
    together = detector.predict(row.text for row in rows)
    between = time.process_time()
    alone = [detector.predict(row.text)[0] for row in rows[:ALONE]]
    if kind_of(folder) == "export" and "torch" in sys.modules:
        raise SystemExit("An export imported torch.")
    return {
        "speeds": (len(rows) / (between - started), len(alone) / (time.process_time() - between)),
        "together": list(map(asdict, together)),
        "alone": list(map(asdict, alone)),
        "memory": psutil.Process().memory_info().rss,
    }


def largest_gap(some: Verdicts, others: Verdicts) -> str:
    pairs = ((a["scores"], b["scores"]) for a, b in zip(some, others, strict=True))
    return f"{max(abs(a[label] - b[label]) for a, b in pairs for label in a):.1g}"


def column(folder: Path, found: Any, original: Any) -> dict[str, str]:
    verdicts, alone = found["together"], found["alone"]
    pairs = list(zip(verdicts, original["together"], strict=True))
    speeds = [
        f"{own:.0f} ({own / peer:.2f}×)"
        for own, peer in zip(found["speeds"], original["speeds"], strict=True)
    ]
    return {
        **{
            f"Same `{key}`": f"{sum(a[key] == b[key] for a, b in pairs):,}"
            for key in ("label", "flagged", "action")
        },
        "Largest gap in a score": largest_gap(verdicts, original["together"]),
        "Largest gap, alone against in a batch": largest_gap(alone, verdicts[: len(alone)]),
        "Messages a second of a core": speeds[0],
        "The same, one at a time": speeds[1],
        "Folder, MB": f"{sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.1f}",
        "Memory afterwards, MB": f"{found['memory'] / 1e6:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a file of messages")
    parser.add_argument(
        "folders", type=folder_of, nargs="+", help="the model, and then its exports"
    )
    parser.add_argument("--messages", type=int, default=1000)
    arguments = parser.parse_args()
    rows = sample(arguments.data, arguments.messages)
    if len(arguments.folders) == 1:
        print(json.dumps(run(arguments.folders[0], rows)))
        return
    command = [sys.executable, "-m", __spec__.name, f"--messages={len(rows)}", arguments.data]
    runs = {f: json.loads(subprocess.check_output([*command, f])) for f in arguments.folders}
    original = runs[arguments.folders[0]]
    columns = [column(folder, found, original) for folder, found in runs.items()]
    print(f"| {len(rows):,} messages | {' | '.join(folder.name for folder in runs)} |")
    print("|---" * (len(columns) + 1) + "|")
    for key in columns[0]:
        print(f"| {key} | {' | '.join(each[key] for each in columns)} |")


if __name__ == "__main__":
    main()
