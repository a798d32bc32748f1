"""Round time and server memory, with many connected sites that send full-size updates.

The server is `upstander server`. The sites have real certificates and connections and do the real
secure sum, but train nothing, and share one process. They all dial at once, as after a restart.
"""

import argparse
import asyncio
import json
import random
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import psutil
from flwr.app import ConfigRecord, Message, RecordDict
from numpy.typing import NDArray

from upstander.provision.certificates import Authority
from upstander.provision.draft import Draft
from upstander.provision.folders import provision
from upstander.provision.resolve import resolve
from upstander_common.formats.folders import ROUNDS, SERVER, Credentials, ServerSettings, site_names
from upstander_common.plan import ResolvedPlan
from upstander_common.secure_sum.identity import Signer, Trust
from upstander_common.secure_sum.party import Parcel, Party
from upstander_common.secure_sum.quantise import sum_context
from upstander_common.wire import codec, messages
from upstander_common.wire.messages import Ask
from upstander_server.rounds.record import read_rounds

_VALUES = {False: 249_900, True: 242_000}  # Just under 1 MB, without and with shares.
_UPDATE = np.random.default_rng(0).normal(0, 1e-4, max(_VALUES.values())).astype(np.float32)


class IdleSite:
    def __init__(self, keys: Credentials, target: str, plan: ResolvedPlan) -> None:
        self._keys, self._target, self._trust = keys, target, Trust(keys.authority)
        self._plan, self._update = plan, _UPDATE[: plan.resolved.tensors["idle.head"][0]]
        self.redials, self._served = 0, False

    async def take_part(self) -> None:
        """As a client does, it dials again if its call is lost."""
        while not self._served:
            with suppress(grpc.RpcError, asyncio.InvalidStateError):
                await self._converse()
            if not self._served:
                self.redials += 1
                await asyncio.sleep(random.uniform(2.5, 5))

    async def _converse(self) -> None:
        keys = self._keys
        tls = grpc.ssl_channel_credentials(keys.authority, keys.key, keys.certificate)
        options = (
            ("grpc.http2.bdp_probe", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_reconnect_backoff_ms", 5000),
            ("grpc.enable_http_proxy", 0),
            # Thousands of sites share this process, so each must hold little too.
            ("grpc.experimental.tcp_max_read_buffer_size", 65_536),
        )
        async with grpc.aio.secure_channel(self._target, tls, options) as channel:
            call = channel.stream_stream(f"/{codec.SERVICE}/{codec.METHOD}")
            stream = call(wait_for_ready=True, metadata=codec.GREETING)
            while await self._answer(stream):
                pass

    async def _answer(self, stream: grpc.aio.StreamStreamCall) -> bool:
        pieces, frame = codec.Pieces(codec.MAX_REQUEST_BYTES), None
        while frame is None:
            if (frame := await stream.read()) is grpc.aio.EOF:
                return False
            frame = pieces.add(frame)
        request = codec.decode_request(frame)
        content = self._content(Ask(request.metadata.message_type), request.content)
        self._served = request.metadata.message_type == Ask.FINISH
        reply = codec.encode_reply(Message(content, reply_to=request))
        del frame, request, content
        if len(reply) > codec.LARGE_REPLY_BYTES:
            await stream.write(codec.LARGE_FOLLOWS)
        for piece in codec.in_pieces(reply):
            await stream.write(piece)
        return True

    def _content(self, ask: Ask, request: RecordDict) -> RecordDict:
        if ask in messages.SECURE_STAGES:
            return RecordDict({"parcel": ConfigRecord(dict(self._parcel(ask, request)))})
        values = self._noised() if ask is Ask.TRAIN else [200] * 5
        return RecordDict({"vector": messages.vector_record(values)})

    def _noised(self) -> NDArray[np.float32]:
        """The server excludes a site that sends one update twice."""
        return np.roll(self._update, random.randrange(len(self._update)))

    def _parcel(self, ask: Ask, request: RecordDict) -> Parcel:
        plan, parcel, signer = self._plan, messages.read_parcel(request), Signer(self._keys)
        if ask is Ask.ADVERTISE:
            terms = sum_context(plan, messages.read_task(request)), plan.threshold
            self._party = Party(signer, self._trust, *terms, plan.sites_per_round)
            return {signer.name: self._party.advert}
        if ask is Ask.MASK:
            self._party.receive(parcel)
            return {signer.name: self._party.mask(np.zeros(len(self._update), np.uint32))}
        if ask is Ask.CONFIRM:
            return {signer.name: self._party.confirm(parcel.keys())}
        return self._party.share(parcel) if ask is Ask.SHARE else self._party.unmask(parcel)


def full_size_plan(sites: int, rounds: int, secure: bool, values: int) -> ResolvedPlan:
    settings = [f"federation.{k}" for k in (f"clients={sites}", f"rounds={rounds}")]
    settings += ["federation.participation=1", f"federation.secure_sum={json.dumps(secure)}"]
    settings += ["training.adapters.share_of_rounds=0", "evaluation.holdout=0"]
    settings += ["federation.start_timeout=3600"]
    plan = resolve(Draft.load(overrides=[*settings, "federation.deadline=3600"]).plan())
    tensors = {"tensors": {"idle.head": (values,)}}
    return plan.model_copy(update={"resolved": plan.resolved.model_copy(update=tensors)})


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def measure(out: Path, plan: ResolvedPlan, port: int) -> dict[str, Any]:
    provision(out, plan, "127.0.0.1", port, public_site=False, enrolling=True)
    names, command = site_names(plan.federation.clients), [sys.executable, "-m", "upstander"]
    settings = ServerSettings.of(out / "server").model_copy(update={"sites": tuple(names)})
    settings.write(out / "server" / SERVER)
    authority = Authority.read(out / "authority")
    sites = [IdleSite(authority.credentials_for(name), settings.target, plan) for name in names]
    peak, cpu = 0, {}
    with psutil.Popen([*command, "server", out / "server"], stderr=subprocess.DEVNULL) as server:
        while not is_listening(port):  # Every site then dials at the same moment.
            time.sleep(0.1)
        done = asyncio.gather(*(site.take_part() for site in sites))
        done.add_done_callback(lambda _: done.exception() and server.kill())

        def watch() -> None:
            nonlocal peak
            rounds = out / "server" / ROUNDS
            while not done.done() and server.status() != psutil.STATUS_ZOMBIE:
                peak = max(peak, server.memory_info().rss)
                cpu.setdefault(len(read_rounds(rounds)), sum(server.cpu_times()[:2]))
                time.sleep(0.05)

        await asyncio.gather(done, asyncio.to_thread(watch))
    lines = read_rounds(out / "server" / ROUNDS)
    if server.returncode or any(
        len(line["selected"]) < len(names) or line["dropped"] for line in lines
    ):
        raise RuntimeError("not every site took part in every round")
    timed = [line["seconds"] for line in lines[1:] or lines]
    seconds = statistics.median(timed)
    return {
        "sites": len(names),
        "redials": sum(site.redials for site in sites),
        "update_bytes": lines[-1]["largest_update_bytes"],
        "round_seconds": seconds,
        "each_round_seconds": timed,
        "milliseconds_a_site": round(1000 * seconds / len(names), 1),
        "server_cpu_seconds_a_round": (
            round((cpu[len(lines)] - cpu[min(cpu.keys() - {0})]) / len(timed), 2)
            if lines[1:]
            else None
        ),
        "server_megabytes": round(peak / 1e6),
        "megabytes_a_site": round(peak / 1e6 / len(names), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", type=int, nargs="*", default=[20, 1000, 5000], metavar="SITES")
    parser.add_argument("--secure", type=int, nargs="*", default=[10, 30, 100], metavar="SITES")
    parser.add_argument("--port", type=int, default=7451)
    parser.add_argument("--rounds", type=int, default=3, help="of a plain sum")
    parser.add_argument("--values", type=int, help="in an update, if not as many as fit 1 MB")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    for kind, rounds in (("plain", arguments.rounds), ("secure", 2)):
        first = None
        for sites in getattr(arguments, kind):
            with tempfile.TemporaryDirectory() as scratch:
                values = arguments.values or _VALUES[kind == "secure"]
                plan = full_size_plan(sites, rounds, kind == "secure", values)
                result = asyncio.run(measure(Path(scratch, "run"), plan, arguments.port))
            first = first or result["milliseconds_a_site"]
            result["time_a_site_over_first"] = round(result["milliseconds_a_site"] / first, 2)
            print(kind, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
