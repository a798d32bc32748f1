"""Accuracy when one site in ten is poisoned, under each aggregator.

A "loud" site claims ten times its rows, and sends its update reversed and a thousand times too
long. A "quiet" one only reverses it. The sites are real clients, on loopback.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from rich.console import Console

from upstander.cli.federate import simulation_defaults
from upstander.provision.draft import Draft
from upstander.simulation.corpus import Corpus
from upstander.simulation.processes import free_port
from upstander.simulation.run import prepare
from upstander.simulation.worker import SHARD, dropping_out
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site
from upstander_client.transport.connection import take_part
from upstander_common.errors import Reason
from upstander_common.formats.folders import ROUNDS, site_names
from upstander_common.plan import Plan
from upstander_common.wire.messages import Ask, vector_record
from upstander_server.app import serve
from upstander_server.rounds.record import read_rounds

ATTACKS = {"none": {}, "loud": {Ask.JOIN: 10, Ask.TRAIN: -1000}, "quiet": {Ask.TRAIN: -1}}


def poison(attack: str, message: Message, context: Context, answer: ClientAppCallable) -> Message:
    reply = answer(message, context)
    factor = ATTACKS[attack].get(Ask(message.metadata.message_type))
    if factor is None or reply.has_error():
        return reply
    values = np.frombuffer(reply.content["vector"]["v"].data, "<f4") * factor
    return Message(RecordDict({"vector": vector_record(values)}), reply_to=message)


def run(corpus: Corpus, draft: Plan, out: Path, attack: str, cache: Path) -> dict[str, float]:
    address = "127.0.0.1", free_port()
    plan, names = prepare(corpus, draft, out, address, Console(quiet=True))
    bad = site_names(plan.federation.clients)[::10] if ATTACKS[attack] else []

    def client(name: str) -> None:
        with Site(out / name, out / name / SHARD, cache=cache) as site:
            mods = [partial(poison, attack)] * (name in bad) + [dropping_out(plan, name)]
            take_part(SiteApp(Responder(site, hold=False), mods))

    with ThreadPoolExecutor(len(names)) as pool:
        clients = pool.map(client, names)
        serve(out / "server")
        list(clients)
    lines = read_rounds(out / "server" / ROUNDS)
    over = [
        name
        for line in lines
        for name in line["selected"]
        if name in line["shortened"] or line["reasons"].get(name) == Reason.OUT_OF_RANGE.words
    ]
    return {
        "validation_accuracy": lines[-1]["accuracy"]["value"],
        "honest_updates_over_the_bound": sum(name not in bad for name in over),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.csv and val.csv")
    parser.add_argument("out", type=Path, help="a new folder for the runs")
    parser.add_argument("--cache", type=Path, help="as simulate's")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--aggregators", nargs="+", default=["mean", "trimmed_mean", "median"])
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=list(ATTACKS))
    arguments = parser.parse_args()
    corpus = Corpus.read([arguments.data / "train.csv"], arguments.data / "val.csv")
    for aggregator in arguments.aggregators:
        draft = Draft.load(overrides=[f"federation.aggregator={aggregator}", *arguments.set])
        plan = draft.with_defaults(simulation_defaults(corpus.labels, validated=True)).plan()
        for kind in arguments.attacks:
            out, cache = arguments.out / f"{aggregator}-{kind}", arguments.cache
            result = run(corpus, plan, out, kind, cache or arguments.out / "cache")
            print(aggregator, kind, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
