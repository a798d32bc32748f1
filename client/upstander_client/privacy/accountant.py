"""From events to ε, and from ε to noise. Every figure is an upper bound."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from opacus.accountants import PRVAccountant
from opacus.accountants.analysis import rdp
from opacus.accountants.analysis.prv import Domain

from upstander_common.plan import Noise, Plan, Release
from upstander_common.plan.events import Event, held_out_events, one_release, training_events

_ORDERS = (1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 128, 256, 1024)
# Beyond this the PRV accountant's grid overflows or takes minutes, and RDP is used instead.
_PRV_MAX_EPSILON = 100
_PRV_MAX_STEPS = 1_000_000
_PRV_TOLERANCE = 0.004

_TABLE_POINTS = 20

_COUNT_SHARE = 0.02
_COUNT_NOISE_WHEN_GIVEN = 25.0
# Held-out messages give no gradients, so they could bear the whole ε. A part of it is enough.
_EVALUATION_SHARE = 0.75


def epsilon(events: Iterable[Event], delta: float) -> float | None:
    """For events whose settings were fixed before the first of them. None if one had no noise."""
    return _epsilon(tuple(sorted(events, key=repr)), delta)


@lru_cache(maxsize=1024)
def _epsilon(events: tuple[Event, ...], delta: float) -> float | None:
    if not events:
        return 0.0
    if any(event.noise_multiplier == 0 for event in events):
        return None
    bound = _renyi_bound(events, delta)
    history = [(e.noise_multiplier, e.sample_rate, e.steps) for e in events if e.sample_rate < 1]
    # Gaussian mechanisms without sampling compose to exactly one.
    if precision := sum(e.steps / e.noise_multiplier**2 for e in events if e.sample_rate == 1):
        history.append((precision**-0.5, 1.0, 1))
    if bound > _PRV_MAX_EPSILON or sum(steps for *_, steps in history) > _PRV_MAX_STEPS:
        return bound
    accountant = _Accountant()
    accountant.history = history
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            tight = accountant.get_epsilon(delta, eps_error=max(_PRV_TOLERANCE * bound, 1e-4))
        except (RuntimeError, ValueError):  # δ is out of the grid's reach.
            return bound
    return min(bound, max(float(tight), 0.0)) if math.isfinite(tight) else bound


class _Accountant(PRVAccountant):  # type: ignore[misc]
    def _get_domain(self, eps_error: float, delta_error: float, **_: Any) -> Domain:
        """As Opacus sizes it, but from our Rényi orders, which are worked out already. Any upper
        bound serves, and its own 151 orders took three quarters of the time.
        """
        events = [Event(*entry) for entry in self.history]
        steps = sum(event.steps for event in events)
        alone = (_renyi_bound([replace(e, steps=1)], delta_error / (8 * steps)) for e in events)
        reach = max(_renyi_bound(events, delta_error / 4), *alone, eps_error) + 3
        mesh = eps_error / math.sqrt(steps * math.log(12 / delta_error) / 2)
        return Domain.create_aligned(-reach, reach, mesh)


def _renyi_bound(events: Sequence[Event], delta: float) -> float:
    return min(renyi_to_epsilon(renyi(events, order), order, delta) for order in _ORDERS)


def renyi(events: Iterable[Event], order: float) -> float:
    return sum(e.steps * _renyi_step(e.noise_multiplier, e.sample_rate, order) for e in events)


@lru_cache(maxsize=4096)
def _renyi_step(noise: float, rate: float, order: float) -> float:
    return float(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=[order])[0])


def renyi_to_epsilon(divergence: float, order: float, delta: float) -> float:
    """Balle et al. 2020, theorem 21, as Opacus applies it."""
    slack = math.log1p(-1 / order) - math.log(delta * order) / (order - 1)
    return max(divergence + slack, 0.0)


def best_order(lifetime: float, delta: float) -> float:
    """The Rényi order at which a lifetime budget admits the most Gaussian releases."""
    return max(_ORDERS, key=lambda order: (lifetime - renyi_to_epsilon(0, order, delta)) / order)


def plan_epsilon(
    plan: Plan, noise: Noise, delta: float, view: Callable[[Event], Event] = lambda event: event
) -> float | None:
    """The most that a run can cost any unit. `view` takes each event as another onlooker's."""
    costs = [
        epsilon(map(view, events), delta)
        for events in (training_events(plan, noise), held_out_events(plan, noise))
    ]
    return None if None in costs else max(cost or 0.0 for cost in costs)


def spending(plan: Plan, noise: Noise) -> dict[Release, tuple[tuple[int, float], ...]]:
    """ε after so many releases of each kind, taking each earlier phase as used up to its cap."""
    if plan.privacy.mode == "off":
        return {}
    delta, before = plan.privacy.delta, [one_release(plan, noise, "count")]
    scored = epsilon(held_out_events(plan, noise), delta) or 0.0
    table: dict[Release, tuple[tuple[int, float], ...]] = {"evaluation": ((1, scored),)}
    for phase in plan.phases:
        one, cap = one_release(plan, noise, phase), plan.cap(phase)
        counts = sorted({-(-cap * point // _TABLE_POINTS) for point in range(_TABLE_POINTS + 1)})
        events = {n: before + [replace(one, steps=n * one.steps)] * (n > 0) for n in counts}
        table[phase] = tuple((n, epsilon(events[n], delta) or 0.0) for n in counts)
        before = events[cap]
    return table


def solve_noise(plan: Plan) -> Noise:
    """The least noise that keeps a site within the plan's ε if it is used up to its cap."""
    given, target, delta = plan.privacy.noise_multiplier, plan.target_epsilon, plan.privacy.delta
    if given:
        counts = max(given, _COUNT_NOISE_WHEN_GIVEN)
        return Noise(count=counts, heads=given, adapters=given, evaluation=counts)
    if target is None:
        return Noise()
    adapters = plan.training.adapters.share_of_budget if plan.rounds("adapters") else 0
    if not plan.rounds("heads"):
        adapters = 1 - _COUNT_SHARE
    shares = {"heads": 1 - _COUNT_SHARE - adapters, "adapters": adapters}
    # By the central limit theorem, these spend in proportion to their shares.
    relative = {"count": _COUNT_SHARE**-0.5} | {
        phase: plan.phase(phase).sample_rate
        * math.sqrt(plan.cap(phase) * plan.steps(phase) / shares[phase])
        for phase in plan.phases
    }

    floors = dict.fromkeys(relative, 1e-3)
    if len(plan.phases) > 1:
        # With few, small batches the theorem fails, and the adapters would take nearly everything.
        rate, steps = (
            plan.phase("adapters").sample_rate,
            plan.cap("adapters") * plan.steps("adapters"),
        )
        most = target * max(0.5, math.sqrt(adapters))
        floors["adapters"] = _least(lambda noise: [Event(noise, rate, steps)], most, delta)

    def scaled(scale: float) -> Noise:
        return Noise(**{kind: max(scale * value, floors[kind]) for kind, value in relative.items()})

    noise = scaled(_least(lambda s: training_events(plan, scaled(s)), target, delta))
    if not plan.evaluation.holdout:
        return noise
    evaluation = _least(
        lambda s: held_out_events(plan, Noise(evaluation=max(s, 1e-3))),
        _EVALUATION_SHARE * target,
        delta,
    )
    return noise.model_copy(update={"evaluation": evaluation})


def noise_for(target: float, delta: float) -> float:
    """Of one Gaussian mechanism that costs just under `target`."""
    return _least(lambda noise: [Event(noise, 1.0, 1)], target, delta)


def _least(events: Callable[[float], Sequence[Event]], target: float, delta: float) -> float:
    def enough(scale: float) -> bool:
        # The margin lets another machine's rounding reach the same verdict.
        return (epsilon(events(scale), delta) or 0) <= target * 0.9995

    low, high = 0.0, 4 / target
    while not enough(high):
        low, high = high, 2 * high
    while high - low > 0.002 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
