"""For any plan and weights, a site refuses, or what left it agrees with what it booked.

Two copies of a site share one key and one stream of noise, and one has a message more. What they
send differs by that message's effect alone. A site with no messages sends the noise alone.
"""

import itertools
import shutil
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.harness import Asker, Federation, edited
from tests.tiny import FILLER, messages
from upstander.provision.draft import Draft
from upstander.provision.resolve import resolve
from upstander_client.privacy.randomness import Randomness
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_common.errors import Reason
from upstander_common.plan import Noise
from upstander_common.wire.messages import Ask

ROOMY = "federation.max_update_bytes=9000000"
RECIPES = {
    "default": (),
    "tiny starter": (),
    "no starter": (),
    "stacking": ("model.fusion=stacking",),
    "vote": ("model.fusion=vote", "training.balance=true"),
    "cls": ("model.head=cls",),
    "gbls": ("model.head=gbls", ROOMY),
    "full": ("model.tuning=full", ROOMY),
}
COMMON = (
    *("federation.clients=1", "federation.strategy=fedsgd", "training.adapters.sample_rate=1"),
    *("privacy.noise_multiplier=1", "evaluation.holdout=0.5"),
)
_folders = itertools.count()


class Repeating(Randomness):
    """Every draw of noise is the same, however many units were sampled before it."""

    def normal(self, size):
        return np.random.default_rng(0).normal(size=size)


def weights(layout, kind, seed):
    random = np.random.default_rng(seed)
    if kind == "tied":
        # Heads whose rows differ by a rounding error, so that last bits decide every argmax.
        vector = random.normal(0, 0.3, layout.size).astype("f")
        for name, tensor in layout.split(vector).items():
            if name.endswith(("head", "head.output.weight")):
                tensor[:] = 100 * tensor[0] * (1 + 1e-7 * random.normal(size=tensor.shape))
        return vector
    return random.normal(0, kind, layout.size).astype("f")


def rows_for(plan):
    random = np.random.default_rng(0)
    texts = [text for text, _ in messages(12)]
    texts += [" ".join(random.choice(FILLER, 300))]  # It fills more than one window.
    return [(text, plan.model.labels[n % 2]) for n, text in enumerate(texts)]


def sent(fed, name, rows, plan, vector, phase):
    with fed.open(name, rows) as site:
        ask = Asker(SiteApp(Responder(site, Repeating(), hold=False)), plan)
        replies = [
            ask(kind, vector=vector, phase=phase) for kind in (Ask.JOIN, Ask.TRAIN, Ask.SCORE)
        ]
        return replies, {booking.release: booking.event for booking in site.ledger.bookings}


@pytest.fixture(scope="module")
def plans(make_plan, tiny_starter):
    """The default is the shipped preset with its real starter. The others have tiny members."""

    @cache
    def plan(name):
        if name == "default":
            return resolve(Draft.load(overrides=(*COMMON, "model.labels=none,rude")).plan())
        members = [f"model.members=['{tiny_starter}']"] * (name == "tiny starter")
        return make_plan(*COMMON, *members, *RECIPES[name])

    return plan


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@example("default", "heads", "tied", 0, 0.1, "local", 1.0, False)
@example("default", "adapters", "tied", 1, 0.1, "local", 1.0, False)
@example("tiny starter", "heads", 1e7, 2, 1e-6, "local", 1.0, True)
@example("no starter", "heads", "tied", 0, 0.1, "local", 1.0, False)
@example("no starter", "heads", 1.0, 0, 0.1, "off", 1000.0, True)
@given(
    st.sampled_from(list(RECIPES)[1:]),
    st.sampled_from(["heads", "adapters"]),
    st.sampled_from(["tied", "tied", 0.1, 30.0, 1e7]),
    st.integers(0, 9),
    st.sampled_from([1e-6, 0.1, 1000.0]),
    st.sampled_from(["local"] * 5 + ["off"]),
    st.sampled_from([1.0, 1.0, 3.0, 0.2]),
    st.booleans(),
)
def test_a_site_refuses_or_keeps_to_what_it_booked(
    tmp_path_factory, plans, recipe, phase, kind, seed, clip, mode, noise, adam
):
    honest = plans(recipe)
    fed = Federation(tmp_path_factory.getbasetemp() / f"hostile-{next(_folders)}", honest)
    plan = edited(
        honest,
        privacy={"clip": clip, "mode": mode}
        | ({"noise_multiplier": None} if mode == "off" else {}),
        training={"optimiser": "adamw" if adam else None, "public_weight": 1e-12},
        resolved={"noise": Noise(count=25, heads=noise, adapters=noise, evaluation=25 * noise)},
    )
    rows, vector = rows_for(plan), weights(fed.layout, kind, seed)
    for name in ("more", "none"):
        shutil.copytree(fed.out / "site-01", fed.out / name)
    added = ("you " * (seed + 1), rows[0][1])
    fewer, booked = sent(fed, "site-01", rows, plan, vector, phase)
    if mode == "off" or noise < 1:
        assert (fewer, booked) == ([Reason.REFUSED] * 3, {})
        return
    more, none = (
        sent(fed, name, data, plan, vector, phase)[0]
        for name, data in (("more", [added, *rows]), ("none", []))
    )

    def gradient(replies):
        """Undoes the division by the expected batch, and counts in clips."""
        size = max(replies[0].sum(), 3 * 25 * len(plan.model.labels) ** 0.5)
        return -replies[1].astype(float) * size / clip

    for kind, place in (("count", 0), ("evaluation", 2)):
        step, draw = booked[kind].noise_multiplier / 64, Repeating().normal(len(none[place]))
        assert none[place] == pytest.approx(booked[kind].noise_multiplier * draw, abs=step)
        assert np.abs(more[place] - fewer[place]).sum() <= 1 + step
    pure = gradient(none)[np.flatnonzero(none[1])[0] :]
    assert pure.std() == pytest.approx(booked[phase].noise_multiplier, rel=0.12)
    if plan.training.balance:
        return  # Its weights come from the released count, which the added message may change.
    # Rounding to the noise's grid can add half a step to each value that the message moved.
    moved = np.abs(gradient(more) - gradient(fewer))
    assert np.linalg.norm((moved - noise / 64).clip(0)) <= 1
