"""From a plan to the parts that carry it out. Nothing below this folder asks the plan anything."""

import threading

import torch

from upstander_client.recipes.default import DefaultRecipe
from upstander_client.recipes.plain import Recipe as Recipe
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import Plan, ResolvedPlan
from upstander_detector.model.kinds import kind_of

_lock = threading.Lock()
_current: dict[str, Recipe] = {}


def compile_recipe(plan: Plan, device: torch.device | None = None, stock: bool = False) -> Recipe:
    """With `stock`, each member runs by its architecture's own forward pass, in float32."""
    kind = kind_of(plan)
    if kind == "papers":
        from upstander_client.recipes.papers import PaperRecipe

        return PaperRecipe(plan, device, stock)
    if kind == "default":
        return DefaultRecipe(plan, device, stock)
    if kind == "judge":
        from upstander_client.recipes.legacy_judge import JudgeRecipe

        return JudgeRecipe(plan, device, stock)
    return Recipe(plan, device, stock)


def shared_recipe(plan: ResolvedPlan) -> Recipe:
    """Sites in one process share the frozen weights and the bundled sentences."""
    with _lock:
        if plan.digest not in _current:
            recipe = compile_recipe(plan)
            if recipe.ensemble.shapes != plan.resolved.tensors:
                raise Rejected(Reason.REFUSED, "the plan's tensors do not fit its members.")
            _current.clear()
            _current[plan.digest] = recipe
        return _current[plan.digest]
