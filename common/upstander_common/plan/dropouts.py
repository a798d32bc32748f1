"""The rounds that a simulation's sites miss on purpose."""

import random

from upstander_common.plan import Plan


def planned_dropout(plan: Plan, site: str, number: int, attempt: int, stages: int) -> int | None:
    """At which of a round's `stages` the site drops out, if it does."""
    dice = random.Random(f"{plan.seed} {site} {number} {attempt}")
    stage = dice.choice(range(stages))
    return stage if dice.random() < plan.federation.dropout else None
