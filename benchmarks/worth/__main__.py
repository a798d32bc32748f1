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

import numpy as np

from benchmarks.paired import interval
from benchmarks.worth.chart import draw
from benchmarks.worth.federations import CORPORA, MODELS, Cell, Corpus
from upstander_client.training.cache import FeatureCache
from upstander_common.disk import write_atomically

SETTINGS = {
    "small": (3, 300, "local", 0),
    "rare": (3, 300, "local", 7),
    "local": (20, 300, "local", 0),
    "distributed": (20, 300, "distributed", 0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with davidson, hatexplain and mendeley")
    parser.add_argument("out", type=Path)
    parser.add_argument("--corpora", nargs="+", default=CORPORA, choices=CORPORA)
    parser.add_argument("--settings", nargs="*", default=[*SETTINGS], choices=SETTINGS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--judged", type=int, default=1, help="sites that are scored in each")
    parser.add_argument("--tested", type=int, default=800, help="test rows of each corpus")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    options = [given.judged, given.tested, given.set]
    for name in given.corpora:
        features = FeatureCache(given.out / "cache" / f"{name}.sqlite", tables_in_memory=True)
        corpus = Corpus(name, given.data, features, given.tested)
        for seed, setting in product(given.seeds, given.settings):
            cell = Cell(*SETTINGS[setting], seed)
            key = hashlib.sha256(f"{name} {cell} {options}".encode()).hexdigest()[:16]
            if not (path := given.out / f"{key}.json").exists():
                sites = corpus.measure(cell, given.judged, given.set)
                run = {"corpus": name, "cell": asdict(cell), "options": options, "sites": sites}
                write_atomically(path, json.dumps(run).encode())
    runs = [json.loads(path.read_bytes()) for path in given.out.glob("*.json")]
    report([run for run in runs if run["options"] == options], given.out)


def report(runs: list[dict], out: Path) -> None:
    """Of every federation in the folder, whichever command ran it."""
    groups, lines = defaultdict(list), []
    for run in runs:
        key = tuple(run["cell"][name] for name in ("sites", "rows", "abuse", "mode"))
        groups[key].append({m: np.mean([site[m] for site in run["sites"]]) for m in MODELS})
    gains = "Shared less starter", "Its worst", "Personal less alone"
    print("| Sites | Mode | Runs |", " | ".join([*map(str.capitalize, MODELS), *gains]), "|")
    print("|---" * (len(MODELS) + 6) + "|")
    for (sites, rows, abuse, mode), group in sorted(groups.items()):
        means = {model: float(np.mean([run[model] for run in group])) for model in MODELS}
        shared = [run["federated"] - run["starter"] for run in group]
        personal = [run["personal"] - run["alone"] for run in group]
        cells = [f"{means[model]:.3f}" for model in MODELS]
        cells += [interval(shared), f"{min(shared):+.3f}", interval(personal)]
        who = f"{sites} of {rows:,}" + f", {abuse}% abuse" * bool(abuse)
        print(f"| {who} | `{mode}` | {len(group)} | {' | '.join(cells)} |")
        noise = "sharing the noise" if mode == "distributed" else "each adding all the noise"
        lines.append((f"{who.replace(' of ', ' sites of ')}\n{noise}", means))
    draw(lines, out / "worth.png")


if __name__ == "__main__":
    main()
