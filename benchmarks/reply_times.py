"""What holding replies to a deadline costs an honest site, with the default plan.

Work is timed by the processor's clock on one thread, and waits are added up and not slept, so other
programs on the machine change little.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from flwr.app import Context, RecordDict

from upstander.provision.draft import Draft
from upstander.provision.folders import provision
from upstander.provision.resolve import resolve
from upstander_client.privacy import timing
from upstander_client.protocol import probe
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout
from upstander_common.plan.newton import deepest
from upstander_common.wire import codec, messages
from upstander_common.wire.messages import Ask, Task
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.split import write_csv
from upstander_detector.files.table import Table


class Clock:
    waited = 0.0

    def monotonic(self) -> float:
        return time.process_time() + self.waited

    def sleep(self, seconds: float) -> None:
        self.waited += seconds


def run(plan: ResolvedPlan, examples: list[Example]) -> tuple[Counter[str], Counter[str]]:
    """Seconds of work and of waiting, by kind of reply, for all that one site answers in a run."""
    clock, worked, waited = Clock(), Counter[str](), Counter[str]()
    layout, random = Layout(plan.resolved.tensors), np.random.default_rng(0)
    requests = [("joining", Ask.JOIN, Task())]
    for phase in plan.phases:
        rounds, rows = range(plan.turns(phase)), len(examples) * plan.sites_per_round
        requests += [(phase, Ask.TRAIN, Task(round=n, phase=phase, rows=rows)) for n in rounds]
    requests.append(("scoring", Ask.SCORE, Task()))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(timing, "time", clock),
        mock.patch.object(probe, "time", clock),
    ):
        provision(out := Path(folder), plan, "127.0.0.1", 1, public_site=False)
        write_csv(out / "data.csv", examples)
        with Site(out / "site-01", out / "data.csv") as site:
            app, weights = SiteApp(Responder(site)), np.zeros(layout.size)
            for name, ask, task in requests:
                trained = layout.trained(deepest(plan, task.phase, task.rows))
                weights[:trained] += random.normal(0, 1e-3, trained)
                content = messages.request(plan, task, messages.vector_record(weights))
                request = codec.new_message(content, 1, ask)
                started, clock.waited = time.process_time(), 0.0
                messages.content_of(app(request, Context(0, 0, {}, RecordDict(), {})))
                worked.update({name: time.process_time() - started})
                waited.update({name: clock.waited})
    return worked, waited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled messages")
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 2000])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    data = clean(Table(arguments.data))
    plan = resolve(Draft.load(overrides=[f"model.labels={list(data.labels)}"]).plan())
    print("| Messages | Reply | Work (s) | With the wait (s) |\n|---|---|---|---|")
    for rows in arguments.rows:
        worked, waited = run(plan, data.examples[:: len(data.examples) // rows][:rows])
        for name in worked:
            print(f"| {rows} | {name} | {worked[name]:.1f} | {worked[name] + waited[name]:.1f} |")
        print(f"| {rows} | all | {worked.total():.1f} | {worked.total() + waited.total():.1f} |")


if __name__ == "__main__":
    main()
