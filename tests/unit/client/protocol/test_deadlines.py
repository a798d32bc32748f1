"""A reply's time does not count rows. The clock here moves only with the work that is done."""

import re

import numpy as np
import pytest

from tests.harness import Asker
from tests.tiny import examples, messages
from upstander_client.privacy import clip, mechanism, timing
from upstander_client.protocol import probe
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.deadlines import UNIT_TOKENS, bounded
from upstander_client.protocol.responder import Responder
from upstander_client.recipes import shared_recipe
from upstander_common.wire.messages import Ask
from upstander_detector.torch.encoder import Encoder

SETTINGS = ("federation.rounds=4", "evaluation.holdout=0.3", "training.adapters.sample_rate=1")
SETTINGS += ("training.adapters.share_of_rounds=0.5", "privacy.noise_multiplier=10")
LONG = (" ".join(text for text, _ in messages(2000)), "rude")


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    """A character takes 0.1 ms to tokenise, and a gradient or a verdict 40 ms."""
    clock, summed, tokenise = Clock(), clip._sum, Encoder.tokenise

    def slow_sum(query, batch, bound):
        counting = query.contributions.__name__ == "<lambda>" and query.size == 2
        clock.sleep(len(batch) * (1e-5 if counting else 0.04))
        return summed(query, batch, bound)

    def slow_tokenise(encoder, texts):
        clock.sleep(1e-4 * sum(map(len, texts)))
        return tokenise(encoder, texts)

    for module in (timing, probe):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(clip, "_sum", slow_sum)
    monkeypatch.setattr(Encoder, "tokenise", slow_tokenise)
    # Sites are compared that happen to release the same values.
    monkeypatch.setattr(mechanism, "add_noise", lambda _, values, __: np.zeros_like(values))
    return clock


def reply_times(fed, name, rows, clock, hold=True):
    probe.Probe.of.cache_clear()
    shared_recipe(fed.plan)  # Only the first site in a process loads the members.
    adapted = np.full(fed.layout.size, 0.01)
    requests = [
        (Ask.JOIN, {}),
        (Ask.TRAIN, {"round": 1}),
        (Ask.TRAIN, {"round": 1}),
        (Ask.TRAIN, {"round": 2, "phase": "adapters"}),
        (Ask.TRAIN, {"round": 3, "vector": adapted}),
        (Ask.SCORE, {"vector": adapted}),
        (Ask.FINISH, {}),
    ]
    with fed.open(name, rows) as site:
        ask, times = Asker(SiteApp(Responder(site, hold=hold)), fed.plan), []
        for kind, options in requests:
            started, answer = clock.now, ask(kind, **options)
            assert answer is None or isinstance(answer, np.ndarray)
            times.append(clock.now - started)
    return times


def test_no_reply_takes_longer_for_more_rows_or_for_one_very_long_one(federation, clock):
    fed = federation(*SETTINGS, "federation.clients=6")
    shards = [[], messages(1), messages(30), [*messages(30), LONG]]
    none, *others = (
        reply_times(fed, *site, clock) for site in zip(fed.names, shards, strict=False)
    )
    assert others == [pytest.approx(none)] * 3
    assert none[2] == 0, "an answer that is sent again has no work to hide"
    empty, full = (reply_times(fed, fed.names[n + 4], shards[2 * n], clock, False) for n in (0, 1))
    assert sum(full) > sum(empty) + 1, "without the deadlines, this clock shows the rows"


def test_a_count_that_drowns_in_noise_reads_no_row_and_waits_for_none(federation, clock):
    steps = ("training.heads.local_steps=150", "federation.strategy=fedavg")
    fed = federation(*SETTINGS, *steps, "privacy.noise_multiplier=1e6")
    times = [reply_times(fed, fed.names[rows], messages(rows), clock) for rows in (0, 2)]
    assert times[0] == pytest.approx(times[1])
    assert max(times[0]) < 5


def test_late_work_waits_for_the_next_doubling_and_so_does_all_later_work_of_its_kind(clock):
    timer, ends = timing.Timer(), []
    for kind, work in [("a", 0.1), ("a", 0.9), ("a", 2.1), ("a", 3.9), ("a", 0.1), ("b", 0.1)]:
        clock.now = 0
        with timer.all_private(kind, 1):
            clock.sleep(work)
        ends.append(clock.now)
    assert ends == pytest.approx([1, 1, 4, 4, 4, 1])


def test_work_that_fails_is_held_too(clock):
    with pytest.raises(KeyError), timing.Timer().all_private("a", 1):
        raise KeyError
    assert clock.now == 1


class Words:
    def tokenise(self, texts):
        return [re.findall(r"\w+|\S", text) for text in texts]


def test_one_unit_is_so_much_work_at_most_whatever_the_others_are():
    prolific = [(*row, "ann") for row in messages(500)]
    others = [(*LONG, "bob"), ("x;" * 1500, "none", "cy"), ("hello", "none", "di")]
    kept = bounded(examples(prolific + others), 1, Words())
    ann, (bob,), (cy,), (di,) = (
        [e for e in kept if e.unit == n] for n in ("ann", "bob", "cy", "di")
    )
    assert (len(ann), di.text) == (25, "hello")
    assert ann == bounded(examples(prolific), 1, Words())
    for tokens in Words().tokenise([bob.text, cy.text]):
        assert 0.9 * UNIT_TOKENS < len(tokens) <= UNIT_TOKENS
    assert (bob.text[:99], bob.text[-99:]) == (LONG[0][:99], LONG[0][-99:])
