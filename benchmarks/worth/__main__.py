"""Run the study's federations, print the mean AUC of harm for each setting, and draw it.

Each federation is kept in OUT when it ends, so the study can be stopped and resumed. Rounds go
through the real server and site code in one process, with seeded noise.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from dataclasses import asdict
from itertools import product
from pathlib import Path

from benchmarks.worth.chart import draw
from benchmarks.worth.federations import CORPORA, MIXED, MODELS, Cell, measure, summary
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.files import write_atomically


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with davidson, hatexplain and mendeley")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--corpora", nargs="+", default=[*CORPORA, MIXED], choices=[*CORPORA, MIXED]
    )
    parser.add_argument("--sites", nargs="+", type=int, default=[3, 20])
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 300, 1000])
    parser.add_argument("--modes", nargs="+", default=["local", "distributed"])
    parser.add_argument("--epsilons", nargs="+", type=float, default=[1.0, 3.0])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--judged", type=int, default=3, help="sites that are scored in each")
    parser.add_argument("--tested", type=int, default=800, help="test rows of each corpus")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    features = FeatureCache(given.out / "cache" / "features.sqlite")
    options = [given.judged, given.tested, given.set]
    grid = product(given.corpora, given.sites, given.rows, given.modes, given.epsilons, given.seeds)
    for cell in (Cell(*values) for values in grid):
        path = given.out / f"{hashlib.sha256(f'{cell} {options}'.encode()).hexdigest()[:16]}.json"
        if not path.exists():
            sites = measure(cell, given.data, features, *options)
            run = {"cell": asdict(cell), "options": options, "sites": sites}
            write_atomically(path, json.dumps(run).encode())
    runs = [json.loads(path.read_bytes()) for path in given.out.glob("*.json")]
    report([run for run in runs if run["sites"] and run["options"] == options], given.out)


def report(runs: list[dict], out: Path) -> None:
    """Of every federation in the folder, whichever command ran it."""
    groups = defaultdict(list)
    for run in runs:
        cell = run["cell"]
        key = cell["corpus"] == MIXED, cell["sites"], cell["rows"], cell["mode"], cell["epsilon"]
        groups[key].append(run)
    print(
        "| Sites | Mode | ε | Runs |",
        " | ".join(map(str.capitalize, MODELS)),
        "| Personal less alone |",
    )
    print("|---" * (len(MODELS) + 5) + "|")
    lines = []
    for (mixed, sites, rows, mode, epsilon), group in sorted(groups.items()):
        judged = [site for run in group for site in run["sites"]]
        gains, means = [site["personal"] - site["alone"] for site in judged], summary(judged)
        who = f"{sites} of {rows:,}" + ", mixed" * mixed
        figures = " | ".join(f"{means[model]:.3f}" for model in MODELS)
        spread = f"{min(gains):+.3f} to {max(gains):+.3f}"
        print(f"| {who} | `{mode}` | {epsilon:g} | {len(group)} | {figures} | {spread} |")
        noise = "sharing the noise" if mode == "distributed" else "each adding all the noise"
        name = f"{sites} {'unlike ' * mixed}sites of {rows:,} messages"
        lines.append((f"{name}\n{noise}, ε = {epsilon:g}", means))
    draw(lines, out / "worth.png")


if __name__ == "__main__":
    main()
