"""The ε of several units together, such as all the messages that one person wrote."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom

from upstander_client.privacy.accountant import renyi_to_epsilon
from upstander_client.privacy.budget import Budget
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.plan.events import Event

_ORDERS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_MOST_CELLS = 1_000_000


@dataclass(frozen=True)
class Exposure:
    epsilon: float | None
    """Of all the units together. None if there is no bound, as with any `untraced`."""
    units: int
    untraced: int
    """Booked messages that may be this person's: they have gone, and had no recorded author."""


def exposure(
    ledger: Ledger,
    policy: Policy,
    units: Iterable[str],
    marks: Iterable[str] = (),
    present: Iterable[str] | None = None,
) -> Exposure:
    """For the `units` that were found of a person now, and all that was ever booked under any of
    the `marks` that they go by. `present` are all the units that were searched.
    """
    marks = [mark for mark in marks if mark]
    tags, untraced = {*map(ledger.tag, units), *ledger.written_by(marks)}, 0
    if marks and policy.unit == "message":
        untraced = len(ledger.of_unknown_authors() - tags - set(map(ledger.tag, present or ())))
    epsilon = None if untraced else group_epsilon(ledger, policy, tags)
    return Exposure(epsilon, len(tags), untraced)


def group_epsilon(ledger: Ledger, policy: Policy, tags: Iterable[bytes]) -> float | None:
    """Guarantee: at the policy's δ, it covers adding or removing all of these units at once."""
    if policy.public or "exact" in ledger.marks:
        return None
    cohorts = ledger.cohorts_by_unit()
    booked = [cohorts[tag] for tag in set(tags) if tag in cohorts]
    alone = [Budget(ledger, policy).epsilon(ledger.history(names)) for names in set(booked)]
    if None in alone:
        return None
    most = max((epsilon or 0.0 for epsilon in alone), default=0.0)
    sizes = Counter(name for names in booked for name in names)
    releases = [
        (event, size)
        for name, size in sizes.items()
        for events in ledger.history([name]).values()
        for event in events
    ]
    return max(most, epsilon_of(releases, policy.delta)) if releases and booked[1:] else most


def epsilon_of(releases: list[tuple[Event, int]], delta: float) -> float:
    """Each event comes with how many of the group it was computed from."""

    def total(order: float) -> float:
        return sum(
            e.steps * _renyi(e.noise_multiplier, e.sample_rate, n, order) for e, n in releases
        )

    return min(renyi_to_epsilon(total(order), order, delta) for order in _ORDERS)


@lru_cache(maxsize=4096)
def _renyi(noise: float, rate: float, size: int, order: float) -> float:
    """At worst, the sampled members all move the sum one way, by a clip each. So one step sets a
    binomial mixture of Gaussians against a Gaussian, and the larger direction counts.
    """
    unsampled = order * size**2 / (2 * noise**2)
    reach, step = order * size / noise + 12, 0.1
    if rate == 1 or 2 * reach / step * size > _MOST_CELLS:
        return unsampled
    x, sampled = np.arange(-reach, reach, step), np.arange(size + 1)[:, None]
    without = math.log(step / math.sqrt(2 * math.pi)) - x**2 / 2
    shift = sampled / noise
    ratio = logsumexp(binom.logpmf(sampled, size, rate) + shift * x - shift**2 / 2, 0)
    moment = max(logsumexp(without + power * ratio) for power in (order, 1 - order))
    return min(unsampled, max(float(moment), 0.0) / (order - 1))
