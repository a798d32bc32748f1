"""Two simulated years of real messages under each schedule: the AUC of harm, and what it cost.

Every site begins with an archive. All but one then get new messages each month, except in two
months of each year's holidays. The first year's are Davidson's and the second's are HateXplain's,
so the language moves. The server's runs, the sites' ledgers and the secret noise are the deployed
ones, in one process. No site turns a model down.
"""

import argparse
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.papers.corpora import Data, Examples
from upstander.provision.draft import Draft
from upstander.provision.folders import provision
from upstander.provision.resolve import settled, with_sources
from upstander.simulation.experiment import Experiment
from upstander.simulation.local_grid import LocalGrid
from upstander_client.privacy.budget import Budget
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.mechanism import Mechanism
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.statement import statement
from upstander_client.protocol.participant import Participant
from upstander_client.training.cache import FeatureCache
from upstander_client.training.shard import Shard
from upstander_common.formats import versions
from upstander_common.formats.folders import LEDGER, MODEL, PLAN, POLICY, Credentials, site_names
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import Plan, ResolvedPlan
from upstander_common.unit import open_position
from upstander_detector.files.clean import Example
from upstander_server.lifecycle.checkpoint import Checkpoint
from upstander_server.lifecycle.retraining import Start, begin_new_run
from upstander_server.run import Run

MONTHS, HOLIDAYS = 24, (10, 11, 22, 23)
CORPORA = {"davidson": "2", "hatexplain": "normal"}
"""With each one's harmless label."""
SCHEDULES = {
    "once": (None, 1),
    "monthly": (Start(), 1),
    "only-new": (Start(only_new=True), 1),
    "only-new-2.5": (Start(only_new=True), 2.5),
}
"""How each later run starts, and every run's ε."""
PLAN_SETTINGS = ("model.labels=harmful,none", "model.tuning=none", "federation.rounds=25")
PLAN_SETTINGS += ("federation.participation=1", "federation.dropout=0")


@dataclass(frozen=True)
class Stream:
    arrivals: list[dict[str, Examples]]
    """By month, and then by site."""
    tests: list[Examples]
    """By year."""

    @classmethod
    def of(cls, data: Path, given: argparse.Namespace) -> "Stream":
        names, arrivals, tests, sources = site_names(given.sites), [], [], []
        for corpus, harmless in CORPORA.items():
            split = Data(corpus).read(data, whole=True)
            placed = sorted(split.train + split.val + split.test, key=_place)
            rows = [_binary(example, harmless) for example in placed]
            low, high = (0.7, 0.85) if given.validation else (0.85, 1)
            tests.append([e for e in rows if low <= _place(e) < high][: given.tested])
            sources.append(e for e in rows if _place(e) < 0.7)
        for month in range(MONTHS):
            count = 0 if month in HOLIDAYS else given.monthly if month else given.archive
            source, writing = sources[month // 12], names[:-1] if month else names
            arrivals.append({name: [next(source) for _ in range(count)] for name in writing})
        return cls(arrivals, tests)

    def until(self, month: int, name: str) -> Examples:
        return [e for arrived in self.arrivals[: month + 1] for e in arrived.get(name, ())]

    @property
    def everything(self) -> Examples:
        return [
            e
            for rows in (*self.tests, *(r for a in self.arrivals for r in a.values()))
            for e in rows
        ]


def live(stream: Stream, experiment: Experiment, draft: Plan, start: Start | None) -> list[float]:
    """Runs made, each year's mean AUC, the two ε, and the share that could afford one more run."""
    first = settled(with_sources(draft), experiment.prepared(draft)[0].ensemble, seeded=False)
    names, aucs = site_names(draft.federation.clients), []
    with tempfile.TemporaryDirectory() as scratch:
        provision(out := Path(scratch), first, "127.0.0.1", 1, public_site=False)
        for month in range(MONTHS):
            if month and start:
                begin_new_run(out / "server", ResolvedPlan.read(out / "server" / PLAN), None, start)
            if start or not month:
                _run(out, experiment, draft, {name: stream.until(month, name) for name in names})
            weights = load_model(out / "server" / MODEL)[1]
            truth, scores = experiment.scores(draft, weights, stream.tests[month // 12])
            aucs.append(roc_auc_score(truth == 0, scores[:, 0]))
        spent, able = [statement(out / name)["epsilon"] for name in names], []
        again = settled(with_sources(draft), experiment.prepared(draft)[0].ensemble, seeded=False)
        for name in names:
            ledger = Ledger(out / name / LEDGER)
            tags = [ledger.tag(example.unit) for example in stream.until(MONTHS, name)]
            admitted = Budget(ledger, Policy.read(out / name / POLICY)).admitted(again, tags)
            able += [tag in admitted for tag in tags]
        runs = len(versions.versions(out / "server"))
    return [runs, np.mean(aucs[:12]), np.mean(aucs[12:]), max(spent), spent[-1], np.mean(able)]


def _run(out: Path, experiment: Experiment, draft: Plan, rows: dict[str, Examples]) -> None:
    recipe, whole = experiment.prepared(draft)
    plan, roles = ResolvedPlan.read(out / "server" / PLAN), {}
    for name, own in rows.items():
        books = Ledger(out / name / LEDGER), Policy.read(out / name / POLICY)
        units = partial(set, [example.unit for example in own])
        mechanism = Mechanism.at_site(plan, *books, units, Randomness())
        roles[name] = Participant(plan, recipe, mechanism, partial(_shards, whole, mechanism, own))
    grid = LocalGrid(plan, roles, {name: Credentials.read(out / name) for name in rows})
    Run(Checkpoint.resume(out / "server", plan), grid, out / "server").complete()


def _shards(whole: Shard, mechanism: Mechanism, rows: Examples) -> Sequence[Shard]:
    roles = ("trained", "held out")
    return [whole.part([e for e in rows if mechanism.role(e.unit) == role]) for role in roles]


def _binary(example: Example, harmless: str) -> Example:
    label = "none" if example.labels == {harmless} else "harmful"
    return Example(example.row.relabelled(label), example.text)


def _place(example: Example) -> float:
    return open_position(example.identity)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with davidson and hatexplain")
    parser.add_argument("cache", type=Path, help="a folder for the encoded messages")
    parser.add_argument("--sites", type=int, default=6)
    parser.add_argument("--archive", type=int, default=300, help="each site's first messages")
    parser.add_argument("--monthly", type=int, default=80, help="each site's new messages")
    parser.add_argument("--tested", type=int, default=800, help="test rows of each corpus")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--schedules", nargs="+", default=[*SCHEDULES], choices=SCHEDULES)
    parser.add_argument("--min-new", type=int)
    parser.add_argument("--validation", action="store_true", help="score other rows, to tune on")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    stream = Stream.of(given.data, given)
    experiment = Experiment(stream.everything, FeatureCache(given.cache / "features.sqlite"))
    print(
        "| Schedule | Runs | AUC, year 1 | AUC, year 2 | Highest ε | Quiet site's ε | Can retrain |"
    )
    print("|---" * 7 + "|")
    for name in given.schedules:
        start, epsilon = SCHEDULES[name]
        draft = Draft.load(overrides=(*PLAN_SETTINGS, f"privacy.epsilon={epsilon}", *given.set))
        plan = draft.with_sites(given.sites, "--sites").plan()
        start = Start(False, True, given.min_new) if start and start.only_new else start
        found = np.array([live(stream, experiment, plan, start) for _ in range(given.repeats)])
        (runs, *aucs, most, quiet, able), spread = found.mean(0), np.ptp(found, axis=0)[1:3] / 2
        shown = " | ".join(
            f"{auc:.3f} ± {half:.3f}" for auc, half in zip(aucs, spread, strict=True)
        )
        print(
            f"| {name} | {runs:.0f} | {shown} | {most:.2f} | {quiet:.2f} | {able:.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
