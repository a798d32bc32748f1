"""From a plan to the parts that train its model. Nothing below this folder asks the plan."""

import threading

import torch

from upstander_client.recipes.default import DefaultRecipe
from upstander_client.recipes.judge import JudgeRecipe
from upstander_client.recipes.papers import PaperRecipe
from upstander_client.recipes.plain import Recipe as Recipe
from upstander_client.recipes.ranked import RankedRecipe
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import Plan, ResolvedPlan
from upstander_detector.model.architecture import Architecture, Kind
from upstander_detector.torch.running import ensemble_of

RECIPES: dict[Kind, type[Recipe]] = {
    "ranked": RankedRecipe,
    "starters": DefaultRecipe,
    "first_starter": DefaultRecipe,
    "plain": Recipe,
    "judge": JudgeRecipe,
    "papers": PaperRecipe,
}

_lock = threading.Lock()
_current: dict[str, Recipe] = {}


def compile_recipe(plan: Plan, device: torch.device | None = None, stock: bool = False) -> Recipe:
    architecture = Architecture.of(plan)
    return RECIPES[architecture.kind](plan, ensemble_of(architecture, device, stock, training=True))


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
