"""Upstander beside Flower, transformers, PEFT, Opacus and lime, in one run on one machine.

Each row is printed as a line of JSON and kept in OUT. Options that are not listed go to `simulate`.
`--rows headline` stands for the rows that give the README's figures on verdicts.
"""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import scale, speed_scoring, speed_training
from benchmarks.peers import superlink
from benchmarks.timing import matmul_peak, spread
from upstander.simulation.processes import free_port

_ROUNDS = 20


def round_trip() -> dict[str, Any]:
    ours, theirs = _our_rounds(2, secure=False), superlink.round_seconds(2, 5)
    return {
        "seconds": spread(ours),
        "peer_seconds": spread(theirs),
        "times_faster": spread(np.median(theirs) / seconds for seconds in ours),
    }


def secure_sum() -> dict[str, Any]:
    plain, secure = (_our_rounds(10, secure) for secure in (False, True))
    return {
        "plain_seconds": spread(plain),
        "secure_seconds": spread(secure),
        "times_slower": spread(seconds / np.median(plain) for seconds in secure),
    }


def _our_rounds(sites: int, secure: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        plan = scale.full_size_plan(sites, _ROUNDS + 1, secure, scale._VALUES[secure])
        measured = asyncio.run(scale.measure(Path(scratch, "run"), plan, free_port()))
    return list(measured["each_round_seconds"])


def main() -> None:
    rows = {
        "peak": lambda: {"gigaflops": matmul_peak()},
        "federation": lambda: speed_training.whole_federation(
            given.data, run, options, given.steps
        ),
        "step": lambda: speed_training.training_step(given.data, given.steps),
        "round-trip": round_trip,
        "secure-sum": secure_sum,
        "growth": lambda: speed_training.growth(given.data, given.shard),
    }
    rows |= {
        name: lambda row=row: row(given.data, given.model, given.size)
        for name, row in speed_scoring.ROWS.items()
    }
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="a folder with train.csv, val.csv and test.csv")
    parser.add_argument("out", type=Path, help="a folder for the results and the federation's run")
    parser.add_argument("--rows", nargs="+", choices=[*rows, "headline"], default=list(rows))
    parser.add_argument("--model", default="starter", help="for the rows on verdicts")
    parser.add_argument("--steps", type=int, default=16, help="training steps to time")
    parser.add_argument("--size", type=float, default=1, help="scales the rows on verdicts")
    parser.add_argument("--shard", type=int, default=1000, help="rows of the smaller shard")
    given, options = parser.parse_known_args()
    run = given.out / "federation"
    given.out.mkdir(parents=True, exist_ok=True)
    for name in speed_scoring.HEADLINE if given.rows == ["headline"] else given.rows:
        line = json.dumps({"row": name} | rows[name]())
        (given.out / f"{name}.json").write_text(line + "\n")
        print(line, flush=True)


if __name__ == "__main__":
    main()
