"""Kill a real client at random moments, and at the worst one, while a real server keeps asking.

Run as a program of its own: it forks each client from a parent that has imported torch, which
saves seconds a time, and only a process without gRPC's threads can fork safely.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import torch

from upstander_client.privacy.consent import objection
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.recipes import shared_recipe
from upstander_client.site.folder import Site
from upstander_client.transport.connection import take_part
from upstander_common.plan import ResolvedPlan
from upstander_common.wire.messages import Ask
from upstander_server.rounds.record import read_rounds


def dying_with_its_third_update():
    """When it has been booked, and before it is sent."""
    updates = count(1)

    def mod(message, context, answer):
        reply = answer(message, context)
        if message.metadata.message_type == Ask.TRAIN and next(updates) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return reply

    return mod


def received(log):
    return sum(line["applied"] for line in read_rounds(log))


def main(out, data, kills):
    torch.set_num_threads(1)
    folder, log, dice = out / "site-01", out / "server" / "rounds.jsonl", random.Random(0)
    plan = ResolvedPlan.read(out / "server" / "plan.toml")
    assert objection(Policy.read(folder / "policy.toml"), plan) is None
    shared_recipe(plan)
    server = subprocess.Popen(
        [sys.executable, "-m", "upstander", "server", out / "server"], stderr=subprocess.DEVNULL
    )
    try:
        for number in range(kills):
            before, aimed = received(log), number % 5 == 4
            if not (client := os.fork()):
                try:
                    mods = [dying_with_its_third_update()] * aimed
                    take_part(SiteApp(Responder(Site(folder, data), hold=False), mods), 300)
                finally:
                    os._exit(1)
            while received(log) < before + 2 and server.poll() is None:
                time.sleep(0.01)
            if not aimed:
                time.sleep(dice.uniform(0, 0.1))
                os.kill(client, signal.SIGKILL)
            assert os.waitpid(client, 0)[1] == signal.SIGKILL
            time.sleep(0.1)
            ledger = Ledger(folder / "ledger.sqlite")
            (events,) = ledger.history(ledger.cohorts).values()
            counts = {
                "aimed": aimed,
                "received": received(log),
                "listed": sum(entry.body["kind"] == "update" for entry in ledger.sent),
                "booked": events[-1].steps,
            }
            del ledger
            print(json.dumps(counts), flush=True)
    finally:
        server.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
