"""Pin the members, lay out the vector and solve the noise."""

import secrets
from pathlib import Path

import torch

from upstander_client.model.ensemble import Ensemble
from upstander_client.privacy.accountant import plan_epsilon, solve_noise, spending
from upstander_common.layout import check_update_fits
from upstander_common.plan import Plan, Resolved, ResolvedPlan


def resolve(plan: Plan, seeded: bool = False) -> ResolvedPlan:
    """The members are loaded and run once, so one that cannot work fails before any site joins."""
    sources = [str(Path(m).resolve()) if Path(m).is_dir() else m for m in plan.model.members]
    model = plan.model.model_copy(
        update={"members": tuple(sources), "harmless": plan.model.harmless_labels}
    )
    ensemble = Ensemble(plan.model_copy(update={"model": model}), torch.device("cpu"))
    check_update_fits(plan, ensemble.layout)
    revisions = {s: member.revision for s, member in zip(sources, ensemble.members, strict=True)}
    noise = solve_noise(plan)
    resolved = Resolved(
        run=secrets.token_hex(8),
        tensors=ensemble.shapes,
        noise=noise,
        epsilon=None if seeded else plan_epsilon(plan, noise, plan.privacy.delta),
        seeded=seeded,
        spending=spending(plan, noise),
    )
    settled = {
        "model": model.model_copy(update={"revisions": revisions}),
        "federation": plan.federation.model_copy(update={"strategy": plan.strategy}),
        "privacy": plan.privacy.model_copy(update={"epsilon": plan.target_epsilon}),
    }
    return ResolvedPlan.parse(dict(plan) | settled | {"resolved": resolved}, "plan")
