"""A real federation on loopback, with the server and clients as threads that a test can reach."""

import hashlib
import queue
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

import numpy as np
from flwr.app import Context, RecordDict

from tests.tiny import write_rows
from upstander.provision.folders import provision
from upstander.simulation.processes import free_port
from upstander.sites.opening import open_for_run
from upstander.sites.personal import review
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.statement import statement
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.transport.connection import take_part
from upstander_common.errors import Reason
from upstander_common.formats.folders import site_names
from upstander_common.formats.model_folder import load_model
from upstander_common.plan.layout import Layout
from upstander_common.wire import codec, messages
from upstander_server.app import serve
from upstander_server.rounds.record import read_rounds

UPSTANDER = [sys.executable, "-m", "upstander"]


def upstander(*arguments, **options):
    command = [*UPSTANDER, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600, **options
    )


def in_background(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def join(link):
    """Open a site's stream on a channel: the queue of frames to send, and those that come."""
    frames = queue.SimpleQueue()
    call = link.stream_stream(f"/{codec.SERVICE}/{codec.METHOD}")
    return frames, call(iter(frames.get, None), metadata=codec.GREETING)


def edited(plan, **sections):
    """The plan as a dishonest server might send it."""
    changes = {key: getattr(plan, key).model_copy(update=new) for key, new in sections.items()}
    return plan.model_copy(update=changes)


class Gate:
    """A client's mod that holds its reply in the given rounds, until a test lets it go."""

    def __init__(self, *rounds, ask=messages.Ask.TRAIN):
        self._rounds, self._ask = set(rounds), ask
        self._reached, self._open = threading.Semaphore(0), threading.Semaphore(0)

    def __call__(self, message, context, answer):
        reply, number = answer(message, context), messages.read_task(message.content).round
        if message.metadata.message_type == self._ask and number in self._rounds:
            self._rounds.remove(number)
            self._reached.release()
            self._open.acquire(timeout=240)
        return reply

    def __enter__(self):
        assert self._reached.acquire(timeout=120), "the round never came"

    def __exit__(self, *_):
        self._open.release()


class Federation:
    def __init__(self, out, plan, public_site=False):
        self.out, self.plan = out, plan
        self._starts = Counter()
        self.names = site_names(plan.federation.clients)
        self.layout = Layout(plan.resolved.tensors)
        provision(out, plan, "127.0.0.1", free_port(), public_site)

    def open(self, name, rows):
        header = ("text", "label", "author")[: len(rows[0]) if rows else 2]
        return open_for_run(self.out / name, write_rows(self.out / f"{name}.csv", rows, header))

    def client(self, name, rows, mods=(), patience=20):
        """Its batches and noise pass for secret, but repeat, so no accuracy is left to chance."""
        self._starts[name] += 1
        key = hashlib.sha256(f"{self.out.name} {name} {self._starts[name]}".encode()).digest()
        randomness = Randomness(key)
        randomness.secret = True
        with self.open(name, rows) as site:
            take_part(SiteApp(responder := Responder(site, randomness, hold=False), mods), patience)
            review(site, responder.final[0].resolved.run)

    def start_clients(self, shards, mods=None, patience=20):
        shards = shards if isinstance(shards, dict) else dict(zip(self.names, shards, strict=True))
        self.clients = {
            name: in_background(self.client, name, rows, (mods or {}).get(name, ()), patience)
            for name, rows in shards.items()
        }

    def wait_for_clients(self):
        for client in self.clients.values():
            client.result(120)

    def run(self, shards, mods=None, failing=(), **options):
        """`shards` are rows by site, or a list in the sites' order. Returns the rounds."""
        server = in_background(partial(serve, self.out / "server", **options))
        self.start_clients(shards, mods)
        server.result(240)
        for name in self.clients.keys() - set(failing):
            self.clients[name].result(60)
        return self.rounds()

    @contextmanager
    def server_process(self, *options, before=()):
        """Yields the process. Its log collects in `server.log`."""
        command = [*before, *UPSTANDER, "server", self.out / "server", *options]
        with (self.out / "server.log").open("a") as log, subprocess.Popen(command, stderr=log) as p:
            try:
                yield p
            finally:
                p.kill()

    def rounds(self):
        return read_rounds(self.out / "server" / "rounds.jsonl")

    def model(self):
        return load_model(self.out / "server" / "model")[1]

    def privacy(self, name="site-01"):
        return statement(self.out / name)

    def set_policy(self, name="site-01", **changes):
        path = self.out / name / "policy.toml"
        Policy.read(path).model_copy(update=changes).write(path)

    @contextmanager
    def site(self, rows, name="site-01"):
        """A client with no socket, for a test that plays the server."""
        with self.open(name, rows) as site:
            yield Asker(SiteApp(Responder(site, hold=False)), self.plan)


class Asker:
    def __init__(self, app, plan):
        self.app, self.plan = app, plan

    def __call__(self, ask, plan=None, vector=None, parcel=None, **task):
        """The values or the parcel that left the site, decoded from their bytes; or the Reason."""
        plan = plan or self.plan
        vector = np.zeros(Layout(plan.resolved.tensors).size) if vector is None else vector
        content = messages.request(
            plan, messages.Task(**task), messages.vector_record(vector), parcel
        )
        request = codec.decode_request(codec.encode_request(codec.new_message(content, 1, ask), 7))
        reply = self.app(request, Context(0, 0, {}, RecordDict(), {}))
        if reply.has_error():
            return Reason(reply.error.code)
        content = codec.decode_reply(codec.encode_reply(reply), 7)
        if "parcel" in content:
            return messages.read_parcel(content)
        array = content["vector"]["v"] if "vector" in content else None
        return None if array is None else np.frombuffer(array.data, array.dtype)


def oracle_epsilon(events, delta, interval=1e-3):
    """From dp-accounting's privacy loss distributions, which share no code with Opacus."""
    import dp_accounting as dp

    accountant = dp.pld.PLDAccountant(value_discretization_interval=interval)
    for event in events:
        step = dp.GaussianDpEvent(event["noise_multiplier"])
        if event["sample_rate"] < 1:
            step = dp.PoissonSampledDpEvent(event["sample_rate"], step)
        accountant.compose(step, event["steps"])
    return accountant.get_epsilon(delta)
