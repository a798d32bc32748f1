"""How much each site's update weighs. A size is the site's own claim, which nobody can check."""

import statistics
from collections.abc import Mapping

from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import count_noise

# A tighter limit would cost honest federations dearly, since a large site has the least noise.
MOST_TIMES_LARGER = 50
_SMALLEST_REFERENCE = 100


def largest_believed(plan: ResolvedPlan, claims: Mapping[int, float]) -> float:
    """Guarantee: one site in ten, and any one site, cannot raise this by its claim."""
    ordered, liars = sorted(claims.values(), reverse=True), max(len(claims) // 10, 1)
    if len(ordered) <= liars:
        return plan.federation.max_site_rows
    return MOST_TIMES_LARGER * max(ordered[liars], 3 * count_noise(plan), _SMALLEST_REFERENCE)


def believed(plan: ResolvedPlan, claims: Mapping[int, float]) -> dict[int, float]:
    """A claim that is out of all proportion counts as a typical one. One that noise has taken to
    nothing counts as much as that noise, because its site pays for its updates all the same.
    """
    most, least = largest_believed(plan, claims), count_noise(plan)
    typical = statistics.median([rows for rows in claims.values() if 0 < rows <= most] or [1])
    return {node: max(rows if rows <= most else typical, least) for node, rows in claims.items()}
