"""A received model's exact figures on the site's held-out messages. They stay in its folder."""

import json
from functools import partial

from upstander.reports.worth import as_starter, compare
from upstander_client.recipes import shared_recipe
from upstander_client.site.folder import Site
from upstander_client.site.traces import FIGURES
from upstander_common.formats import versions
from upstander_common.formats.model_folder import load_model
from upstander_detector.evaluation.metrics import evaluation


def write_figures(site: Site, run: str) -> None:
    """Only for a run that the site trained in."""
    if (version := versions.find(site.folder, run)).deleted:
        return
    plan, weights = load_model(version.folder)
    if plan.digest not in site.ledger.used.values() or not plan.evaluation.holdout:
        return
    recipe, position = shared_recipe(plan), partial(site.ledger.position, plan.digest)
    usable = recipe.usable(site.data.examples)
    held = [example for example in usable if position(example.unit) < plan.evaluation.holdout]
    if not held:
        return
    with recipe.ensemble.lock:
        shard = recipe.shard(held, site.features, private=False)
        recipe.ensemble.load(weights)
        scores, start = shard.scores(), None
        if (untrained := as_starter(plan, weights)) is not None:
            recipe.ensemble.load(untrained)
            start = shard.scores()
    figures = evaluation(shard.nearest_truths(scores), scores, plan.model.labels)
    worth = compare(plan.model, shard.truths, scores, start)
    figures |= {"run": plan.resolved.run, "worth": worth.model_dump()}
    FIGURES.offer(path := site.folder / "evaluation.json", json.dumps(figures, indent=2).encode())
    site.log.info(
        "Accuracy on this site's %s held-out rows: %.1f%%. Details stay here, in %s.",
        *(len(scores), 100 * figures["accuracy"], path),
    )
