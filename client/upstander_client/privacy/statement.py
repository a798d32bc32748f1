"""What `upstander privacy` shows, for a site's ledger or for a plan."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from upstander_client.privacy.accountant import plan_epsilon, solve_noise
from upstander_client.privacy.budget import Budget, History
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.formats import versions
from upstander_common.formats.folders import LEDGER, PLAN, POLICY
from upstander_common.formats.model_folder import servers_bound
from upstander_common.plan import PHASES, Plan, ResolvedPlan
from upstander_common.plan.events import Event, training_events

# Past this, one unit can turn an even bet into more than 99 to 1.
WEAK_EPSILON = 4.6

# With shared noise, the figure depends on how much of that noise an onlooker knows.
_VIEWS: dict[str, Callable[[Event], Event]] = {
    "epsilon_against_server": Event.against_server,
    "epsilon_against_peer": Event.against_peer,
    "epsilon_if_sum_broken": Event.alone,
}


def statement(folder: Path) -> dict[str, Any]:
    """Each ε is that of the most exposed unit, and is null once a release had no secret noise."""
    policy, ledger = Policy.read(folder / POLICY), Ledger(folder / LEDGER)
    budget = Budget(ledger, policy)
    # A cohort by itself stands for a message that could have been in it, even if it was empty.
    groups = {*ledger.cohorts_by_unit().values(), *((name,) for name in ledger.cohorts)}
    histories = [ledger.history(group) for group in sorted(groups)]
    total = _exposure(histories, budget.epsilon)
    runs = [
        {"run": run.name, "started": run.started, "mode": run.mode}
        | _exposure(({key: h[key]} for h in histories if key in h), budget.epsilon)
        for key, run in ledger.runs.items()
    ]
    sent = [{"time": entry.time, "to": None} | entry.body for entry in ledger.sent]
    exact = policy.public or "exact" in ledger.marks
    if exact:
        total |= dict.fromkeys(("epsilon", *_VIEWS))
    spent = math.inf if total["epsilon"] is None else total["epsilon"]
    return total | {
        "delta": policy.delta,
        "unit": next((run.unit for run in ledger.runs.values()), policy.unit),
        "public": exact,
        "assumes_honest_server": "foreign code" in ledger.marks,
        "lifetime_epsilon": policy.epsilon,
        "epsilon_left": max(policy.epsilon - spent, 0.0),
        "servers_bound": _servers_bound(folder),
        "runs": runs,
        "sent": sent,
    }


def _servers_bound(folder: Path) -> float | None:
    """What the server says of the newest model here."""
    newest = versions.versions(folder)[-1:]
    return servers_bound(ResolvedPlan.read(newest[0].folder / PLAN)) if newest else None


def forecast(plan: Plan) -> dict[str, Any]:
    """Before any training: the noise that a plan needs, and the most that it can cost."""
    noise, delta = solve_noise(plan), plan.privacy.delta
    return {
        "epsilon": plan_epsilon(plan, noise, delta),
        **{key: plan_epsilon(plan, noise, delta, view) for key, view in _VIEWS.items()},
        "events": _describe(training_events(plan, noise)),
        "delta": delta,
        "unit": plan.privacy.unit,
        "noise": noise.model_dump(),
        "rounds_per_site": sum(plan.cap(phase) for phase in PHASES),
    }


def _describe(events: Iterable[Event]) -> list[dict[str, float]]:
    return [
        {"noise_multiplier": e.noise_multiplier, "sample_rate": e.sample_rate, "steps": e.steps}
        for e in events
    ]


def _exposure(
    histories: Iterable[History], epsilon: Callable[[History], float | None]
) -> dict[str, Any]:
    def worst(candidates: list[History]) -> History:
        return max(candidates, key=lambda h: math.inf if (e := epsilon(h)) is None else e)

    candidates: list[History] = [{}, *histories]

    def seen(view: Callable[[Event], Event]) -> list[History]:
        return [{run: [*map(view, events)] for run, events in h.items()} for h in candidates]

    history = worst(candidates)
    return {
        "epsilon": epsilon(history),
        **{key: epsilon(worst(seen(view))) for key, view in _VIEWS.items()},
        "events": _describe(event for events in history.values() for event in events),
    }
