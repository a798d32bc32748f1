"""Whether a plan's signal will outweigh its noise, before any budget is spent."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from upstander.provision.draft import Draft
from upstander_client.privacy.accountant import solve_noise
from upstander_common.errors import UpstanderError
from upstander_common.plan import Plan
from upstander_common.plan.events import noise_level

# In `noise_level`'s terms. In a public basis, three sites of 150 real messages (0.017) gained 0.009
# in AUC, and three of 75 gained 0.002.
CLEAR = 1.5e-3
DROWNED, DROWNED_IN_A_BASIS = 5e-3, 2e-2
_MOST_EPSILON = 10


def outlook(draft: Draft, sizes: Sequence[int]) -> dict[str, Any]:
    """With no sizes, only how many messages a site would need."""
    per_row = _level(plan := draft.plan(), 1)
    needed = {"rows_needed": math.ceil(per_row / CLEAR)}
    if not sizes:
        return needed
    rows = sum(sizes) / len(sizes)
    level = per_row / rows
    remedies = [] if level <= CLEAR else list(_remedies(draft, rows, level))
    return needed | {"noise_level": level, "verdict": _verdict(plan, level), "would_help": remedies}


def _level(plan: Plan, rows: float) -> float:
    phase, trained = plan.phases[0], rows * (1 - plan.evaluation.holdout)
    return noise_level(plan, solve_noise(plan), phase, trained * plan.sites_per_round)


def _verdict(plan: Plan, level: float) -> str:
    drowned = DROWNED_IN_A_BASIS if plan.model.public_basis else DROWNED
    return "signal" if level <= CLEAR else "weak" if level <= drowned else "noise"


def _remedies(draft: Draft, rows: float, level: float) -> Iterator[dict[str, Any]]:
    """Each is one change, and is listed if it takes at least a fifth off the noise."""
    plan = draft.plan()
    shortfall, sites = level / CLEAR, plan.federation.clients
    # Sites that each add all of the noise outgrow it only as the root of their number.
    growth = shortfall if plan.privacy.mode == "distributed" else shortfall**2
    more = min(math.ceil(1.1 * sites * growth), 10_000)
    changes = ["privacy.mode=distributed", f"federation.clients={more}"]
    if plan.target_epsilon:
        larger = min(math.ceil(plan.target_epsilon * shortfall**1.15), _MOST_EPSILON)
        changes.append(f"privacy.epsilon={larger}")
    for change in changes:
        with suppress(UpstanderError):  # Such as a secure sum among too few sites.
            if (found := _level(draft.changed([change]).plan(), rows)) < 0.8 * level:
                yield {"set": change, "noise_level": found, "verdict": _verdict(plan, found)}
