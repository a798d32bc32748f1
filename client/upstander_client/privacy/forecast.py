"""What a run would add to what a site has spent."""

import math
from dataclasses import dataclass

from upstander_client.privacy.accountant import plan_epsilon
from upstander_client.privacy.budget import Budget
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.formats.model_folder import round_up
from upstander_common.plan import ResolvedPlan


@dataclass(frozen=True)
class Forecast:
    epsilon: float | None
    """Of the most exposed unit after the run, if the site is used up to the plan's cap."""
    runs_left: int
    """How many more such runs that unit could then afford."""
    run_epsilon: float | None
    runs_for_new: int
    """How many such runs a unit can afford that has spent nothing."""
    sitting_out: int
    """Of the units in the ledger, how many would not take part."""

    def words(self, policy: Policy) -> str:
        if self.epsilon is None:
            return "After this run, no ε covers this site's data: some leaves without secret noise."
        return (
            f"After this run, the most exposed {policy.unit} will have spent at most "
            f"ε = {round_up(self.epsilon):g} of its lifetime's {policy.epsilon:g}. Runs like it "
            f"that are then left: {self.runs_left:,} for that {policy.unit}, and "
            f"{self.runs_for_new:,} for a new one."
        )


def after_run(ledger: Ledger, policy: Policy, plan: ResolvedPlan) -> Forecast:
    """It reads the ledger and no message, so it takes every booked unit to be still there."""
    budget, by_unit = Budget(ledger, policy), ledger.cohorts_by_unit()
    groups = {(), *by_unit.values(), *((name,) for name in ledger.cohorts)}
    joins = {group: budget.takes_part(plan, group) for group in groups}
    histories = [
        budget.after(plan, ledger.history(group)) if joins[group] else ledger.history(group)
        for group in groups
    ]
    costs = [math.inf if (e := budget.epsilon(h)) is None else e for h in histories]
    exact = policy.public or "exact" in ledger.marks or plan.resolved.seeded
    bounded = math.isfinite(max(costs)) and not exact
    return Forecast(
        max(costs) if bounded else None,
        min(budget.runs_left(plan, history) for history in histories) if bounded else 0,
        plan_epsilon(plan, plan.resolved.noise, policy.delta),
        budget.runs_left(plan, {}),
        sum(not joins[group] for group in by_unit.values()),
    )
