"""After a run: the site's choice of model, and its own one. Nothing of it leaves."""

from collections.abc import Callable
from pathlib import Path

from upstander.sites.figures import write_figures
from upstander.sites.samples import explain_samples
from upstander_client.site.folder import Site
from upstander_common.formats import versions
from upstander_common.formats.folders import MODEL, PERSONAL
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.transaction import Transaction, transaction
from upstander_detector.local.comparison import judge_new_model
from upstander_detector.local.personal import Labelling, personalise, starts
from upstander_detector.model import starters
from upstander_detector.model.targets import label_targets


def after_run(site: Site, run: str, explain: int = 0) -> None:
    """All that follows the model of `run`. It may be killed at any moment, and then begins anew."""
    review(site, run)
    refresh(site)
    explain_samples(site, explain)


def review(site: Site, run: str) -> None:
    """The part that a simulated site does too."""
    judge_new_model(site)
    if used := versions.in_use(site.folder):
        site.log.info("The model in use is %s, in %s.", used.id, site.folder / MODEL)
    write_figures(site, run)


def refresh(site: Site) -> bool:
    """For a model on a starter. It keeps the plan's labels. False if it did not."""
    if stage := fitted(site, site.folder / MODEL):
        with transaction(site.folder) as change:
            stage(change)
    return bool(stage)


def fitted(site: Site, folder: Path) -> Callable[[Transaction], None] | None:
    """To the shared model in `folder`. Nothing is written until the result is called."""
    plan, vector = load_model(folder)
    model = plan.model
    examples = [e for e in site.data.examples if e.labels <= set(model.known_labels)]
    if site.policy.public or not examples or not starters.among(model.members):
        return None
    candidates = starts((plan, vector), examples)
    targets = label_targets(model, [e.labels for e in examples], site.settings.labels)
    labelling = Labelling(model.labels, model.harmless_labels, targets)
    personal = personalise(candidates, examples, labelling, plan.resolved.run)
    site.log.info("%s It is in %s, and stays here.", personal.about.summary, site.folder / PERSONAL)
    return lambda change: personal.save(change.replace(PERSONAL))
