"""What a plan would bring a site's total to."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from upstander.provision.draft import Draft
from upstander.provision.resolve import with_sources
from upstander_client.privacy.accountant import plan_epsilon, solve_noise
from upstander_client.privacy.consent import objection
from upstander_client.privacy.forecast import after_run
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.formats import versions
from upstander_common.formats.folders import LEDGER, PLAN, POLICY, SiteSettings
from upstander_common.plan import Resolved, ResolvedPlan


def site_forecast(
    folder: Path, preset: str | None, file: Path | None, overrides: Sequence[str]
) -> dict[str, Any]:
    """The changes apply to the site's latest plan, as they do in `server --new-run`."""
    policy, last = Policy.read(folder / POLICY), _latest_plan(folder)
    plan = with_sources(Draft.load(preset, file, overrides, base=last).plan())
    noise = solve_noise(plan)
    # No member is loaded, so the weights are taken to keep their shapes, which ε does not need.
    resolved = Resolved(
        run=secrets.token_hex(8),
        tensors=last.resolved.tensors,
        noise=noise,
        epsilon=plan_epsilon(plan, noise, plan.privacy.delta),
    )
    revisions = {name: plan.model.revisions.get(name, "unpinned") for name in plan.model.members}
    model = plan.model.model_copy(update={"revisions": revisions})
    run = ResolvedPlan.parse(dict(plan) | {"model": model, "resolved": resolved}, "plan")
    forecast = after_run(ledger := Ledger(folder / LEDGER), policy, run)
    refusal = objection(policy, run, ledger, SiteSettings.of(folder).labels)
    return asdict(forecast) | {"refusal": refusal, "words": forecast.words(policy)}


def _latest_plan(folder: Path) -> ResolvedPlan:
    """That of the newest model, unless the site has been enrolled anew since."""
    paths = [folder / PLAN, *(version.folder / PLAN for version in versions.versions(folder)[-1:])]
    return ResolvedPlan.read(max(paths, key=lambda path: path.stat().st_mtime))
