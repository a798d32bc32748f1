"""Which sites train in a round."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from upstander_common.plan import PhaseName, Plan


class Selection:
    """Takes those with the fewest turns, so that all reach the cap that the noise is sized for."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._random = np.random.default_rng(plan.seed)
        self._in_phase: Counter[tuple[PhaseName, int]] = Counter()
        self._in_run: Counter[int] = Counter()
        self._retries: Counter[tuple[PhaseName, int]] = Counter()

    def choose(self, available: Collection[int], phase: PhaseName) -> list[int]:
        shuffled = self._random.permutation(sorted(available)).tolist()
        eligible = [n for n in shuffled if self._in_phase[phase, n] < self._plan.turns(phase)]
        eligible.sort(key=lambda node: (self._in_phase[phase, node], self._in_run[node]))
        chosen = sorted(eligible[: self._plan.sites_per_round])
        self._in_phase.update((phase, node) for node in chosen)
        self._in_run.update(chosen)
        return chosen

    def exhausted(self, available: Collection[int], phase: PhaseName) -> bool:
        """There are enough sites for a round, but not enough with a turn left."""
        left = [n for n in available if self._in_phase[phase, n] < self._plan.turns(phase)]
        return len(left) < self._plan.fewest_sites <= len(available)

    def retry(self, nodes: Collection[int], spent: Collection[int], phase: PhaseName) -> list[int]:
        """Those who can repeat a failed secure sum. Shared noise, once `spent`, takes a spare."""
        charged = set(spent) if self._plan.privacy.mode == "distributed" else set()
        spare = self._plan.cap(phase) - self._plan.turns(phase)
        able = [n for n in nodes if n not in charged or self._retries[phase, n] < spare]
        if len(able) < self._plan.threshold:
            return []
        self._retries.update((phase, node) for node in charged.intersection(able))
        return able
