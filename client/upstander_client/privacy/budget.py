"""The lifetime budget of each unit, kept by a Rényi filter (Feldman and Zrnic 2021)."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial

from upstander_client.privacy import accountant
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.witness import Run
from upstander_common import unit
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import Event, held_out_events, training_events

History = Mapping[str, Sequence[Event]]

_MOST_RUNS = 10**9


class Budget:
    """Guarantee: no unit's releases over all runs exceed the policy's (ε, δ), even when each
    run's plan is chosen after seeing the earlier ones. `docs/privacy/accounting.md` says why.
    """

    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger, self._policy = ledger, policy
        first = next(iter(ledger.runs.values()), None)
        self.order = first.order if first else accountant.best_order(policy.epsilon, policy.delta)

    def run_of(self, plan: ResolvedPlan, keyed_hold_out: bool) -> Run:
        about = plan.digest, plan.resolved.run, plan.privacy.mode, plan.privacy.unit
        return Run(*about, self.order, _planned(plan), unit.VERSION, keyed_hold_out, by_name=False)

    def whole_lifetime(self) -> Run:
        """Stands for lost runs, at the most that the policy can have let them cost."""
        policy, name = self._policy, f"lost-{len(self._ledger.runs) + 1}"
        noise = 0 if "off" in policy.modes else accountant.noise_for(policy.epsilon, policy.delta)
        planned, old = [[Event(0.99 * noise, 1.0, 1)]], self._ledger.has_runs_by_name
        return Run(name, name, "local", policy.unit, self.order, planned, by_name=old)

    def admitted(self, plan: ResolvedPlan, tags: Iterable[bytes]) -> set[bytes]:
        """Each unit is judged on its own history alone."""
        cohorts, joins = self._ledger.cohorts_by_unit(), cache(partial(self.takes_part, plan))
        return {tag for tag in tags if joins(cohorts.get(tag, ()))}

    def takes_part(self, plan: ResolvedPlan, cohorts: Collection[str]) -> bool:
        """A unit in these cohorts must afford the whole run, and be new if the plan asks that."""
        used_by = {self._ledger.used.get(name) for name in cohorts} - {None, plan.digest}
        if plan.resolved.min_new and used_by:
            return False
        return self._affords(plan, self._ledger.history(cohorts))

    def may_be_spent(self, plan: ResolvedPlan) -> bool:
        """Whether a unit in every release so far would be left out. No data enters into this."""
        return not self.takes_part(plan, self._ledger.cohorts)

    def after(self, plan: ResolvedPlan, history: History) -> History:
        """With the dearer of the run's two roles used up to its cap."""
        dearer = max(_planned(plan), key=lambda events: accountant.renyi(events, self.order))
        return {**history, plan.digest: dearer}

    def runs_left(self, plan: ResolvedPlan, history: History) -> int:
        """How many more runs like this one a unit with that history could afford."""
        if plan.privacy.mode == "off" or not math.isfinite(cost := self._most(_planned(plan))):
            return 0
        spent = sum(self._charge(run, events) for run, events in history.items())
        count = bisect_right(
            range(1, _MOST_RUNS),
            self._policy.epsilon,
            key=lambda n: self._to_epsilon(spent + n * cost),
        )
        if count or history:
            return count
        alone = accountant.plan_epsilon(plan, plan.resolved.noise, self._policy.delta)
        return int(alone is not None and alone <= self._policy.epsilon)

    def epsilon(self, history: History) -> float | None:
        events = [event for run in history.values() for event in run]
        if len(history) <= 1:
            return accountant.epsilon(events, self._policy.delta)
        total = self._to_epsilon(accountant.renyi(events, self.order))
        return total if math.isfinite(total) else None

    def _affords(self, plan: ResolvedPlan, history: History) -> bool:
        earlier = {run: events for run, events in history.items() if run != plan.digest}
        if not earlier or plan.privacy.mode == "off":
            return True  # Consent has checked the run by itself against the policy.
        total = sum(self._charge(run, events) for run, events in earlier.items())
        return self._to_epsilon(total + self._most(_planned(plan))) <= self._policy.epsilon

    def _charge(self, run: str, events: Sequence[Event]) -> float:
        """A run that only the tighter PRV accountant could admit is its units' only run."""
        planned = self._ledger.runs[run].planned if run in self._ledger.runs else [events]
        if self._to_epsilon(self._most(planned)) > self._policy.epsilon:
            return math.inf
        return accountant.renyi(events, self.order)

    def _most(self, planned: Iterable[Sequence[Event]]) -> float:
        return max(accountant.renyi(events, self.order) for events in planned)

    def _to_epsilon(self, divergence: float) -> float:
        return accountant.renyi_to_epsilon(divergence, self.order, self._policy.delta)


def _planned(plan: ResolvedPlan) -> list[list[Event]]:
    noise = plan.resolved.noise
    return [training_events(plan, noise), held_out_events(plan, noise)]
