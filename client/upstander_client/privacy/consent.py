"""Whether a site accepts a plan. The verdict depends on the plan and the policy, never on data."""

import math
from collections.abc import Iterator

from upstander_client.privacy.accountant import plan_epsilon
from upstander_client.privacy.policy import DEFAULT_LIFETIME, Policy
from upstander_common.formats.model_folder import round_up
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import ENVELOPE_BYTES, Layout, update_bytes


def accepting(plan: ResolvedPlan, public: bool = False) -> Policy:
    """The narrowest policy that accepts a plan, with a lifetime that leaves room for retraining."""
    cost = plan_epsilon(plan, plan.resolved.noise, plan.privacy.delta)
    limit = plan.target_epsilon or (round_up(cost * 1.001) if cost else None)
    return Policy(
        epsilon=max(DEFAULT_LIFETIME, limit or 0),
        delta=plan.privacy.delta,
        run_epsilon=limit,
        modes=tuple(dict.fromkeys(("local", plan.privacy.mode))),
        unit=plan.privacy.unit,
        encoders=tuple(f"{name}@{plan.model.revisions[name]}" for name in plan.model.members),
        min_sites=plan.threshold if plan.secure else 3,
        colluders=plan.privacy.colluders,
        max_upload_bytes=max(plan.federation.max_update_bytes, _largest_reply(plan), 1000),
        public=public,
    )


def objection(policy: Policy, plan: ResolvedPlan) -> str | None:
    """Why the plan breaks the policy, for the site's operator; None if it does not."""
    return next(_objections(policy, plan), None)


def encoder_objection(policy: Policy, plan: ResolvedPlan) -> str | None:
    for name in plan.model.members:
        pinned = f"{name}@{plan.model.revisions[name]}"
        if not {name, pinned} & set(policy.encoders):
            return f"the encoder {pinned!r} is not among the policy's encoders"
    return None


def _objections(policy: Policy, plan: ResolvedPlan) -> Iterator[str]:
    privacy = plan.privacy
    if problem := encoder_objection(policy, plan):
        yield problem
    if (size := _largest_reply(plan)) > (policy.max_upload_bytes or size):
        yield f"a reply takes {size:,} bytes, and max_upload_bytes is {policy.max_upload_bytes:,}"
    if policy.public:
        return
    if privacy.mode not in policy.modes:
        yield f'privacy.mode = "{privacy.mode}" is not among the policy\'s modes'
    if privacy.unit != policy.unit:
        yield f"it protects each {privacy.unit}, and the policy's unit is the {policy.unit}"
    if plan.secure and plan.threshold < policy.min_sites:
        yield f"it can reveal a sum of {plan.threshold} sites, and min_sites is {policy.min_sites}"
    if privacy.mode == "distributed" and privacy.colluders < policy.colluders:
        yield f"it withstands {privacy.colluders} colluders, and the policy asks {policy.colluders}"
    if privacy.mode != "off":
        yield from _costs(policy, plan)


def _largest_reply(plan: ResolvedPlan) -> int:
    layout = Layout(plan.resolved.tensors)
    untrained = 4 * (layout.size - layout.trained("adapters")) + ENVELOPE_BYTES
    return max(update_bytes(plan, layout), untrained)


def _costs(policy: Policy, plan: ResolvedPlan) -> Iterator[str]:
    """The site works ε out from the noise and the caps. The server's own figure is only a claim."""
    resolved, delta = plan.resolved, plan.privacy.delta
    claims = {
        "the plan claims": (plan.target_epsilon, delta),
        "its model card would claim": (resolved.epsilon and resolved.epsilon * 1.0001, delta),
        "the policy's run_epsilon is": (policy.run_epsilon, policy.delta),
        "the policy's lifetime epsilon is": (policy.epsilon, policy.delta),
    }
    for source, (limit, at_delta) in claims.items():
        cost = plan_epsilon(plan, resolved.noise, at_delta)
        if limit is not None and (math.inf if cost is None else cost) > limit:
            spent = "no bound on ε" if cost is None else f"ε = {round_up(cost):g}"
            yield f"its noise and rounds give {spent} at δ = {at_delta:g}, and {source} {limit:.4g}"
