"""Several real clients in one process, sharing the frozen weights."""

import hashlib
import queue
import threading
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod

from upstander.simulation.cores import Cores
from upstander.sites.personal import review
from upstander_client.privacy.randomness import Randomness
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site
from upstander_client.transport.connection import take_part
from upstander_common.errors import Reason
from upstander_common.formats.folders import PLAN
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.dropouts import planned_dropout
from upstander_common.wire import messages
from upstander_common.wire.codec import error_reply
from upstander_detector.files.header import Columns

SHARD = "data.csv"


def host_clients(out: Path, names: Sequence[str], cache: Path | None, cores: Cores | None) -> None:
    plan = ResolvedPlan.read(out / names[0] / PLAN)
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    class WatchedSite(Site):
        def encoded(self, share: float) -> None:
            """For the parent's progress bar."""
            print(f"{self.settings.name} {share}\n", end="", flush=True)
            if cores:
                cores.take_share()

    def client(name: str) -> None:
        mods: list[Mod] = [dropping_out(plan, name), *([cores] if cores else [])]
        try:
            with WatchedSite(
                out / name, out / name / SHARD, Columns(encoding="utf-8"), cache
            ) as site:
                # A seeded run that is resumed must not draw its first noise over again.
                stream = f"{name} {sent}" if (sent := len(site.ledger.sent)) else name
                seeded = experiment_key(plan, stream) if plan.resolved.seeded else None
                responder = Responder(site, Randomness(seeded), hold=False)
                take_part(SiteApp(responder, mods))
                assert responder.final
                review(site, responder.final[0].resolved.run)
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    for name in names:
        threading.Thread(target=client, args=(name,), name=name, daemon=True).start()
    for _ in names:
        if error := outcomes.get():
            raise error


def experiment_key(plan: ResolvedPlan, name: str) -> bytes:
    return hashlib.sha256(f"{plan.seed} {name}".encode()).digest()


def dropping_out(plan: ResolvedPlan, name: str) -> Mod:
    """Miss `federation.dropout` of the rounds; in a secure sum, at any one of its stages."""

    def mod(message: Message, context: Context, answer: ClientAppCallable) -> Message:
        task = messages.read_task(message.content)
        stages = messages.stages_of(plan)
        stage = planned_dropout(plan, name, task.round, task.attempt, len(stages))
        if stage is not None and message.metadata.message_type == stages[stage]:
            return error_reply(Reason.UNAVAILABLE, message)
        return answer(message, context)

    return mod
