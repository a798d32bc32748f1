"""One federation twice, as processes in network namespaces: in calm, and through faults.

The faults are delay, loss, a partition, and kill -9 of clients and of the server. It needs root.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.namespaces import Network
from upstander import Detector
from upstander.provision.draft import Draft
from upstander.provision.folders import provision
from upstander.provision.resolve import resolve
from upstander.simulation.corpus import Corpus
from upstander.verdicts.scoring import evaluate
from upstander_client.privacy.statement import statement
from upstander_common.formats.folders import MODEL, ROUNDS, site_names
from upstander_common.plan import ResolvedPlan
from upstander_detector.files.split import write_csv
from upstander_detector.files.table import Table
from upstander_server.rounds.record import read_rounds

DELAY, LOSS = 0.025, 0.01
FAULTS = ("kill a client", "partition", "kill the server", "kill both")
_SETTINGS = ("federation.participation=1", "federation.rejoin_timeout=120", "evaluation.holdout=0")


class Parties(ExitStack):
    def __init__(self, out: Path, network: Network) -> None:
        super().__init__()
        self.out, self.network, self.processes = out, network, {}
        self.spent_at_kills: list[tuple[str, float]] = []

    def start(self, name: str) -> None:
        folder = self.out / name
        role = ["server"] if name == "server" else ["client", "--data", folder / "data.csv"]
        command = [*self.network.inside(name), sys.executable, "-m", "upstander", *role, folder]
        log = self.enter_context((self.out / f"{name}.log").open("a"))
        self.processes[name] = subprocess.Popen(command, stderr=log)
        self.callback(self.processes[name].kill)

    def kill_and_restart(self, *names: str) -> None:
        for name in names:
            self.processes[name].kill()
            self.processes[name].wait()
        for name in names:
            if name != "server":
                self.spent_at_kills.append((name, statement(self.out / name)["epsilon"]))
            self.start(name)

    def partition(self, name: str) -> None:
        """Until the server's keepalives have found the link dead."""
        log, sign = self.out / "server.log", f"{name} disconnected"
        before = log.read_text().count(sign)
        self.network.cut.add(name)
        while log.read_text().count(sign) == before and self.unfinished():
            time.sleep(0.1)
        self.network.cut.remove(name)

    def unfinished(self) -> bool:
        for name, process in self.processes.items():
            if process.poll():
                raise RuntimeError(f"{name} failed:\n{(self.out / f'{name}.log').read_text()}")
        return any(process.poll() is None for process in self.processes.values())


def run(
    plan: ResolvedPlan, corpus: Corpus, out: Path, faults: Sequence[str], cache: Path | None = None
) -> dict[str, Any]:
    names, started = site_names(plan.federation.clients), time.monotonic()
    network = Network(DELAY, LOSS) if faults else Network()
    with network, Parties(out, network) as parties:
        provision(out, plan, network.add("server"), 7441, public_site=False)
        for name, shard in zip(names, corpus.deal(plan, lambda line: None), strict=True):
            write_csv(out / name / "data.csv", shard)
            if cache:
                (out / name / "cache").symlink_to(cache.resolve())
            network.add(name)
            parties.start(name)
        parties.start("server")
        causes = {
            "kill a client": lambda: parties.kill_and_restart(names[0]),
            "partition": lambda: parties.partition(names[1]),
            "kill the server": lambda: parties.kill_and_restart("server"),
            "kill both": lambda: parties.kill_and_restart("server", names[-1]),
        }
        due = [causes[fault] for fault in faults]
        done, log = 0, out / "server" / ROUNDS

        def reached(sixths: int) -> bool:
            rounds = log.read_bytes().count(b"\n") if log.exists() else 0
            return done < len(due) and 6 * rounds >= sixths * plan.federation.rounds

        # However slow this loop is, the run cannot get past a fault that is due.
        network.held = lambda: reached(done + 2)
        while parties.unfinished():
            if reached(done + 1):
                due[done]()
                done += 1
            time.sleep(0.01)
    lines = read_rounds(log)
    spent = {name: statement(out / name) for name in names}
    return {
        "each_round_once": [line["round"] for line in lines]
        == list(range(1, plan.federation.rounds + 1)),
        "faults": done,
        "packets_lost": network.lost,
        "updates_dropped": sum(len(line["dropped"]) for line in lines),
        "spending_forgotten": any(spent[n]["epsilon"] < then for n, then in parties.spent_at_kills)
        or any(_booked(spent[name]) < _received(lines, name) for name in names),
        "highest_epsilon": max(site["epsilon"] for site in spent.values()),
        "accuracy": evaluate(Detector.load(out / "server" / MODEL), Table(corpus.test))["accuracy"],
        "seconds": round(time.monotonic() - started),
    }


def _booked(spent: dict[str, Any]) -> int:
    """Every release but the label count is an update of one step."""
    return sum(event["steps"] for event in spent["events"]) - 1


def _received(lines: Sequence[dict[str, Any]], name: str) -> int:
    return sum(name in line["selected"] and name not in line["dropped"] for line in lines)


def planned(corpus: Corpus, overrides: Sequence[str]) -> ResolvedPlan:
    draft = Draft.load(overrides=[*_SETTINGS, "federation.clients=4", *overrides])
    return resolve(draft.with_defaults({"model.labels": corpus.labels}).plan())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.csv and val.csv")
    parser.add_argument("out", type=Path, help="a new folder for the two runs")
    parser.add_argument("--cache", type=Path, help="as simulate's")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    corpus = Corpus.read([arguments.data / "train.csv"], test=arguments.data / "val.csv")
    plan = planned(corpus, arguments.set)
    for name, faults in (("calm", ()), ("faults", FAULTS)):
        result = run(plan, corpus, arguments.out / name, faults, arguments.cache)
        print(name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
