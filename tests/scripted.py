"""The real server and its folder, with sites that are a few lines of NumPy and need no socket."""

import itertools
from functools import cache

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from scipy.special import softmax

from upstander.provision.certificates import Authority
from upstander_common.errors import Reason, Rejected
from upstander_common.formats import versions
from upstander_common.formats.folders import ServerSettings
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import count_noise, one_release
from upstander_common.secure_sum.identity import Signer, Trust
from upstander_common.secure_sum.party import Party
from upstander_common.secure_sum.quantise import grid, quantise, sum_context
from upstander_common.wire import codec, messages
from upstander_common.wire.messages import Ask, vector_record
from upstander_server.app import run_on
from upstander_server.lifecycle.retraining import begin_new_run
from upstander_server.monitoring.history import History
from upstander_server.monitoring.state import state_of
from upstander_server.rounds.record import read_rounds
from upstander_server.transport.sites import SiteGrid, node_of

WIDTH = 200
SIZE = 2 * WIDTH
WRONG_WAY = np.concatenate([np.eye(WIDTH)[0], -np.eye(WIDTH)[0]])


def plan_of(sites, mode="local", evaluation=None, noise=None, **federation):
    """The noise is about what ε = 1 needs."""
    noise = noise or {"count": 15, "heads": 18, "evaluation": 5}
    resolved = {"run": "a" * 16, "tensors": {"m.head": (2, WIDTH), "m.centre": (1,)}}
    resolved |= {"noise": {}} if mode == "off" else {"noise": noise, "epsilon": 1}
    resolved["spending"] = {} if mode == "off" else {"heads": ((0, 0.1), (20, 1))}
    model = {"members": ["m"], "revisions": {"m": "1"}, "labels": ["none", "rude"]}
    usual = {"clients": sites, "participation": 1, "rounds": 20, "rejoin_timeout": 0}
    values = {
        "model": model | {"tuning": "none"},
        "federation": usual | {"start_timeout": 0.01} | federation,
        "privacy": {"mode": mode},
        "training": {"heads": {"step_size": 20}, "public_examples": False},
        "evaluation": evaluation or {"holdout": 0},
    }
    return ResolvedPlan.parse(values | {"resolved": resolved}, "plan")


@cache
def rows(count, seed, abuse=0.5):
    """Inputs of length 1, whose first value mostly gives the label away."""
    dice = np.random.default_rng(seed)
    labels, inputs = (dice.random(count) < abuse).astype(int), dice.normal(size=(count, WIDTH))
    inputs[:, 0] = 2 * inputs[:, 0] + 3 * (2 * labels - 1)
    return inputs / np.linalg.norm(inputs, axis=1, keepdims=True), labels


def logits(inputs, weights):
    """With no training, this is a starter that is right three times in four."""
    prior = np.outer(0.3 * inputs[:, 0] + inputs[:, 1], [0, 1])
    return prior + inputs @ weights[:SIZE].reshape(2, WIDTH).T


def accuracy(weights):
    inputs, labels = rows(4000, 0)
    return (logits(inputs, weights).argmax(1) == labels).mean()


class Site:
    """`lies` are by the name of a request, and turn the honest values into those that it sends."""

    def __init__(self, count, seed=1, abuse=0.5, flipped=False, public=False, **lies):
        self.inputs, labels = rows(count, seed, abuse)
        self.labels, self.public, self.lies = 1 - labels if flipped else labels, public, lies
        self.dice, self.tasks, self.present = np.random.default_rng(seed), [], True

    def answer(self, ask, content):
        plan, task = messages.read_plan(content), messages.read_task(content)
        if ask is Ask.JOIN and self.public:
            return {"public": ConfigRecord()}
        weights = "vector" in content and messages.read_vector(content["vector"], SIZE + 1)
        if ask in messages.SECURE_STAGES:
            return {"parcel": ConfigRecord(self._parcel(ask, plan, task, content, weights))}
        return {"vector": vector_record(self._told(ask, plan, task, weights))}

    def _told(self, ask, plan, task, weights):
        honest = self._values(ask, plan, task, weights)
        return self.lies[ask.name](honest, task) if ask.name in self.lies else honest

    def _values(self, ask, plan, task, weights):
        noise = plan.resolved.noise
        if ask is Ask.JOIN:
            counts = np.bincount(self.labels, minlength=2) + self.dice.normal(0, noise.count, 2)
            self.size = max(counts.sum(), 3 * count_noise(plan), 1)
            return counts
        if ask not in (Ask.TRAIN, Ask.VALIDATE, Ask.SCORE):
            return [1]
        scores = softmax(logits(self.inputs, weights), 1)
        if ask is Ask.VALIDATE:
            return [*np.bincount(2 * self.labels + scores.argmax(1), minlength=4), 1]
        if ask is Ask.SCORE:
            right = (scores.argmax(1) == self.labels)[
                : round(len(scores) * plan.evaluation.holdout)
            ]
            return np.array([right.sum(), (~right).sum()]) + self.dice.normal(
                0, noise.evaluation, 2
            )
        self.tasks.append(task)
        clip, slopes = plan.privacy.clip, scores - np.eye(2)[self.labels]
        slopes *= clip / np.linalg.norm(slopes, axis=1, keepdims=True).clip(clip)
        share = one_release(plan, noise, "heads").alone().noise_multiplier
        total = (slopes.T @ self.inputs).ravel() + self.dice.normal(0, share * clip, SIZE)
        return total if plan.privacy.mode == "distributed" else -task.step_size * total / self.size

    def _parcel(self, ask, plan, task, content, weights):
        parcel, signer = messages.read_parcel(content), Signer(self.keys)
        if ask is Ask.ADVERTISE:
            terms = sum_context(plan, task), plan.threshold, plan.sites_per_round
            self.party = Party(signer, Trust(self.keys.authority), *terms)
            return {signer.name: self.party.advert}
        if ask is Ask.MASK:
            self.party.receive(parcel)
            update = np.asarray(self._told(Ask.TRAIN, plan, task, weights))
            return {signer.name: self.party.mask(quantise(update, grid(plan, "heads")))}
        if ask is Ask.CONFIRM:
            return {signer.name: self.party.confirm(parcel.keys())}
        return dict(self.party.share(parcel) if ask is Ask.SHARE else self.party.unmask(parcel))


def declining(reason, when=lambda task: True):
    def lie(honest, task):
        if when(task):
            raise Rejected(reason)
        return honest

    return lie


class Scripted(SiteGrid):
    def __init__(self, folder, plan):
        self.folder, self._ids, self._replies = folder, itertools.count(1), {}
        self._authority = Authority.create("test")
        folder.mkdir(parents=True)
        (folder / "ca.pem").write_bytes(self._authority.certificate)
        plan.write(folder / "plan.toml")

    @property
    def plan(self):
        return ResolvedPlan.read(self.folder / "plan.toml")

    @property
    def state(self):
        return state_of(History.read(self.folder))

    def train(self, sites, new_run=False, start=None, finish=False):
        """`sites` are by name, or a list. Returns the rounds."""
        if not isinstance(sites, dict):
            sites = {f"site-{n:02}": site for n, site in enumerate(sites, 1)}
        self._sites = {node_of(name): site for name, site in sites.items()}
        self._names = {node_of(name): name for name in sites}
        for name, site in sites.items():
            site.keys = self._authority.credentials_for(name)
        settings = ServerSettings(host="127.0.0.1", port=1, sites=tuple(sites))
        settings.write(self.folder / "server.toml")
        if new_run:
            begin_new_run(self.folder, self.plan, None, start)
        run_on(self.folder, self, finish)
        return read_rounds(self.folder / "rounds.jsonl")

    def model(self):
        """The latest run's, in use or not."""
        return load_model(versions.versions(self.folder)[-1].folder)[1]

    def enrolled(self):
        return self._names

    def get_node_ids(self):
        return [node for node, site in self._sites.items() if site.present]

    def push_messages(self, pushed):
        replies = {r.metadata.reply_to_message_id: r for r in self.send_and_receive(pushed)}
        self._replies |= replies
        return list(replies)

    def pull_messages(self, keys):
        return [self._replies.pop(key) for key in keys]

    def send_and_receive(self, sent, *, timeout=None):
        for message in sent:
            node, ask = message.metadata.dst_node_id, Ask(message.metadata.message_type)
            request = codec.new_message(message.content, node, ask, str(next(self._ids)))
            try:
                content = RecordDict(self._sites[node].answer(ask, message.content))
            except Rejected as error:
                self._sites[node].present = error.reason is not Reason.DISCONNECTED
                yield codec.error_reply(error.reason, request)
                continue
            reply = Message(content, reply_to=request)
            content["wire"] = MetricRecord({"bytes": codec.reply_bytes(reply)})
            yield reply
