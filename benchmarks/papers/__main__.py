"""Rerun a table of the papers. It writes OUT/TABLE.json and OUT/TABLE.png, and can resume."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.papers.cell import Table
from benchmarks.papers.comparison import difference, summary
from benchmarks.papers.plots import plot
from benchmarks.papers.study import Result, Study
from benchmarks.papers.tables import TABLES
from upstander_client.training.cache import FeatureCache
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import FEATURES


def lines_of(
    table: Table, study: Study, seeds: list[int], folds: int | None
) -> list[dict[str, Any]]:
    runs: dict[str, list[Result]] = {}
    for cell in table.cells:
        print(cell.name, file=sys.stderr, flush=True)
        runs[cell.name] = [
            run for seed in seeds for run in study.runs(cell, seed, folds or table.folds)
        ]
    lines = []
    for cell in table.cells:
        against, own, tests = cell.against or table.cells[0].name, runs[cell.name], {}
        for test in own[0]["tests"]:
            ours, theirs = (
                [run["tests"][test] for run in runs[name]] for name in (cell.name, against)
            )
            gap = None if against == cell.name else difference(ours, theirs, table.figure)
            tests[test] = summary(ours) | {"rows": len(ours[0]["truth"]), "difference": gap}
        about = {
            key: own[0].get(key) for key in ("members", "rows", "epsilon", "largest_update_bytes")
        }
        each = [run | {"tests": {n: t["figures"] for n, t in run["tests"].items()}} for run in own]
        lines.append({"name": cell.name, "against": against, **about, "tests": tests, "runs": each})
    return lines


def shown(line: dict[str, Any], figure: str) -> str:
    parts = [line["name"]]
    for test, found in line["tests"].items():
        mean, sd, gap = found[figure]["mean"], found[figure]["sd"], found["difference"]
        parts.append(f"{test} {100 * mean:.2f}" + ("" if sd is None else f" ± {100 * sd:.2f}"))
        if gap:
            parts[-1] += " ({:+.2f}, from {:+.2f} to {:+.2f})".format(
                *(100 * x for x in (gap["mean"], *gap["interval"]))
            )
    return " | ".join(parts)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.papers", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with one folder for each data set")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "tables", nargs="+", choices=TABLES, metavar="TABLE", help=", ".join(TABLES)
    )
    parser.add_argument("--full", action="store_true", help="all rows, and no stand-ins: for a GPU")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 123, 2025])
    parser.add_argument("--folds", type=int, choices=range(2, 21), metavar="K", help="stratified")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--validation", action="store_true", help="score on it, to choose settings")
    parser.add_argument("--cache", type=Path, help="for features, in place of OUT/cache")
    given = parser.parse_args(arguments)
    cache = FeatureCache((given.cache or given.out / "cache") / FEATURES, tables_in_memory=True)
    study = Study(given.data, given.out, cache, given.full, given.set, given.validation)
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.tables:
        table = TABLES[name]()
        try:
            lines = lines_of(table, study, given.seeds, given.folds)
        except UpstanderError as error:
            sys.exit(f"Error: {error}")
        about = {"format_version": 1, "table": name, "full": given.full, "figure": table.figure}
        about |= {"scored_on": "validation" if given.validation else "test", "settings": given.set}
        (given.out / f"{name}.json").write_text(json.dumps(about | {"lines": lines}, indent=1))
        plot(name, table, lines, given.out / f"{name}.png")
        print(
            f"{name}: {table.figure}, %",
            *(shown(line, table.figure) for line in lines),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
