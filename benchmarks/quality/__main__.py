"""The starters and Detoxify's model side by side. Choose settings with `--part val`."""

import argparse
from pathlib import Path

from benchmarks.quality import corpora, tables
from upstander import Detector

TABLES = {
    table.__name__: table
    for table in (
        *(tables.day, tables.danger, tables.ranking, tables.mentions, tables.groups),
        *(tables.padding, tables.markup, tables.disguises, tables.attributes, tables.written),
        tables.languages,
    )
}
WITH_PEER = ("ranking", "mentions", "groups")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="corpora, as in docs/evidence/quality.md")
    parser.add_argument("--models", nargs="+", default=["starter-1", "starter", "starter-ensemble"])
    parser.add_argument("--part", choices=corpora.PARTS, default="test")
    parser.add_argument("--rows", type=int, default=1000, help="the most from each corpus")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES)[:-1])
    parser.add_argument("--cache", type=Path, default=Path("runs/quality"), help="for the peer")
    parser.add_argument("--no-peer", action="store_true", help="leave Detoxify out")
    given = parser.parse_args()
    sample = given.data, given.part, given.rows
    ours = {model: tables.Run(Detector.load(model), *sample) for model in given.models}
    peer = {"Detoxify": tables.Peer(given.cache / "detoxify.jsonl", *sample)}
    for name in given.only:
        runs = ours | (peer if name in WITH_PEER and not given.no_peer else {})
        print(f"| {name.capitalize()} | Rows | {' | '.join(runs)} |\n{'|---' * (2 + len(runs))}|")
        for figures in zip(*map(TABLES[name], runs.values()), strict=True):
            what, rows, _ = figures[0]
            print(f"| {what} | {rows:,} | {' | '.join(value for *_, value in figures)} |")
        print(flush=True)


if __name__ == "__main__":
    main()
