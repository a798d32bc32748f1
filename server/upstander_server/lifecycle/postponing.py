"""A scheduled run: it spends on new messages only, and is postponed while there are too few.

Guarantee: the server learns how many are new from the run's one noised and booked count.
"""

from collections import deque
from pathlib import Path

from upstander_common.plan import ResolvedPlan
from upstander_common.wire.codec import new_message
from upstander_common.wire.messages import Ask
from upstander_server.lifecycle.retraining import follow_a_count, parent_request
from upstander_server.rounds.roster import Roster
from upstander_server.transport.sites import SiteGrid


def too_little_is_new(plan: ResolvedPlan, roster: Roster) -> bool:
    """That is no failure. The same messages are still new at the next try."""
    wanted, sites = plan.resolved.min_new, roster.trainers()
    found = sum(roster.weights[node] for node in sites)
    return bool(wanted) and (found < wanted or len(sites) < plan.fewest_sites)


def postpone(plan: ResolvedPlan, grid: SiteGrid, roster: Roster, folder: Path) -> None:
    """The sites are sent the model in use, which lets their clients end."""
    current = parent_request(folder, plan)
    follow_a_count(folder, plan)
    requests = [new_message(current, node, Ask.FINISH) for node in roster.look() if current]
    deque(grid.send_and_receive(requests, timeout=plan.federation.deadline), maxlen=0)
