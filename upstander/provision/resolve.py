"""Pin the members, lay out the vector and solve the noise."""

import secrets
from pathlib import Path

import torch

from upstander_client.privacy.accountant import plan_epsilon, solve_noise, spending
from upstander_common.errors import UpstanderError
from upstander_common.plan import Plan, Resolved, ResolvedPlan
from upstander_common.plan.layout import check_update_fits
from upstander_detector.model import starters
from upstander_detector.model.architecture import Architecture, kind_for
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.running import ensemble_of

_NEWEST_READING = 2


def resolve(plan: Plan, seeded: bool = False) -> ResolvedPlan:
    """The members are loaded and run once, so one that cannot work fails before any site joins."""
    plan = with_sources(plan)
    return settled(plan, ensemble_of(Architecture.of(plan), torch.device("cpu"), True), seeded)


def with_sources(plan: Plan) -> Plan:
    """Folders by their whole path, an ensemble by its members, and what follows from the rest."""
    labels = plan.model.labels
    if plan.model.harmless is None and "0" in labels and not set(labels) <= {"0", "1"}:
        raise UpstanderError(
            f"which of the labels {', '.join(labels):.200} are harmless? Among several numbers, 0 "
            "may be a kind of abuse. Name them with --set model.harmless=LABEL."
        )
    members = starters.expanded(plan.model.members)
    sources = {m: str(Path(m).resolve()) if _is_folder(m) else m for m in members}
    rates = {sources.get(m, m): rate for m, rate in plan.training.learning_rates.items()}
    pinned = {sources[member]: revision for member, revision in members.items() if revision}
    model = {
        "members": tuple(sources.values()),
        "revisions": plan.model.revisions | pinned,
        "harmless": plan.model.harmless_labels,
        "kind": (kind := kind_for(plan)),
        "reading": 1 if kind in ("ranked", "starters") else _NEWEST_READING,
    }
    changes = {
        "model": plan.model.model_copy(update=model),
        "training": plan.training.model_copy(update={"learning_rates": rates}),
    }
    return plan.model_copy(update=changes)


def _is_folder(member: str) -> bool:
    return member not in starters.NAMES and Path(member).is_dir()


def settled(plan: Plan, ensemble: Ensemble, seeded: bool) -> ResolvedPlan:
    check_update_fits(plan, ensemble.layout)
    model = plan.model
    revisions = {s: m.revision for s, m in zip(model.members, ensemble.members, strict=True)}
    noise = solve_noise(plan)
    resolved = Resolved(
        run=secrets.token_hex(8),
        tensors=ensemble.shapes,
        noise=noise,
        epsilon=None if seeded else plan_epsilon(plan, noise, plan.privacy.delta),
        seeded=seeded,
        spending={} if seeded else spending(plan, noise),
    )
    fixed = {
        "model": model.model_copy(update={"revisions": revisions}),
        "federation": plan.federation.model_copy(update={"strategy": plan.strategy}),
        "privacy": plan.privacy.model_copy(update={"epsilon": plan.target_epsilon}),
    }
    return ResolvedPlan.parse(dict(plan) | fixed | {"resolved": resolved}, "plan")
