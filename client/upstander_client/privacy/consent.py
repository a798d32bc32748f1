"""Whether a site accepts a plan. The verdict never depends on the site's data."""

import math
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain

from upstander_client.privacy.accountant import plan_epsilon
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import DEFAULT_LABELS, DEFAULT_LIFETIME, DEFAULT_PASSES, Policy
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
        curious_peers=min(plan.known_shares, 1) if plan.privacy.mode == "distributed" else 1,
        max_labels=max(DEFAULT_LABELS, len(plan.model.labels)),
        max_passes=max(DEFAULT_PASSES, _passes(plan)),
        max_upload_bytes=max(plan.federation.max_update_bytes, _largest_reply(plan), 1000),
        public=public,
    )


def objection(
    policy: Policy, plan: ResolvedPlan, ledger: Ledger | None = None, labels: Collection[str] = ()
) -> str | None:
    """Why the plan breaks the policy, for the site's operator; None if it does not.

    `labels` are those of `site.toml`. A run that is under way is held only to the bounds that the
    policy states, so that one from before there were any can finish.
    """
    bounds = _bounds(policy, plan, ledger, labels)
    begun = ledger is not None and plan.digest in ledger.runs
    held_to = (why for key, why in bounds if not begun or key in policy.model_fields_set)
    return next(chain(_objections(policy, plan), held_to), None)


def encoder_objection(policy: Policy, plan: ResolvedPlan) -> str | None:
    """A starter's revision is a hash of its weights, so a pin holds when it gets another name."""
    pins = dict(entry.rpartition("@")[::2] for entry in policy.encoders if "@" in entry)
    for name in plan.model.members:
        pinned = f"{name}@{(revision := plan.model.revisions[name])}"
        if {name, pinned} & set(policy.encoders):
            continue
        if name.startswith("starter") and f"starter@{revision}" in policy.encoders:
            continue
        other = f", which pin its revision {pins[name]:.8}" if name in pins else ""
        return (
            f"the encoder {pinned!r} is not among the policy's encoders{other}. To accept it, add "
            f'"{pinned}" to the list encoders, and keep what is there'
        )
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


def _bounds(
    policy: Policy, plan: ResolvedPlan, ledger: Ledger | None, labels: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each with the policy's key. They limit what a server can learn by asking for work."""
    model, known = plan.model, plan.known_shares
    if policy.public:
        return
    if plan.privacy.mode == "distributed" and known < policy.curious_peers:
        why = f"it withstands {known} curious peers, and curious_peers is {policy.curious_peers}"
        yield "curious_peers", why
    if (count := len(model.labels)) > policy.max_labels:
        yield "max_labels", f"it has {count} labels, and max_labels is {policy.max_labels}"
    if plan.privacy.mode != "off" and (lacking := sorted({*labels} - {*model.known_labels})):
        why = (
            f"it leaves out this site's label {', '.join(lacking[:10])}, and so picks among the "
            "rows. To accept that, take the label out of site.toml"
        )
        yield "", why
    if (passes := _passes(plan)) > policy.max_passes:
        why = f"a round makes {passes:g} passes over the data, and max_passes is"
        yield "max_passes", f"{why} {policy.max_passes:g}"
    if ledger and (runs := _other_runs_today(ledger, plan)) >= policy.max_runs_per_day:
        why = f"the site has been in {runs} other runs in 24 hours, and max_runs_per_day is"
        yield "", f"{why} {policy.max_runs_per_day}"


def _passes(plan: ResolvedPlan) -> float:
    if plan.unclipped:
        return max(plan.phase(phase).epochs for phase in plan.phases)
    return max(plan.steps(phase) * plan.phase(phase).sample_rate for phase in plan.phases)


def _other_runs_today(ledger: Ledger, plan: ResolvedPlan) -> int:
    """A changed plan is another run whatever its name, and so is a model sent with no training."""
    since = (datetime.now(UTC) - timedelta(days=1)).isoformat(timespec="seconds")
    joined = [run for run in ledger.runs.values() if run.started > since]
    answered = {
        entry.body["run"]
        for entry in ledger.sent
        if entry.time > since and not entry.body["kind"].startswith("error")
    }
    unjoined = answered - {run.name for run in joined} - {plan.resolved.run}
    return len(unjoined) + sum(run.digest != plan.digest for run in joined)


def _largest_reply(plan: ResolvedPlan) -> int:
    layout = Layout(plan.resolved.tensors)
    centres = sum(math.prod(plan.resolved.tensors[name]) for name in layout.centre_names)
    return max(update_bytes(plan, layout), 4 * centres + ENVELOPE_BYTES)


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
