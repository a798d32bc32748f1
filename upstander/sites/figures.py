"""A received model's exact figures on the site's held-out messages. They stay in its folder."""

import json
from functools import partial

import numpy as np

from upstander.reports.worth import as_starter, compare
from upstander.sites.judging import scores_of
from upstander_client.site.folder import Site
from upstander_client.site.traces import FIGURES
from upstander_common.formats import versions
from upstander_common.formats.model_folder import load_model
from upstander_detector.evaluation.metrics import evaluation
from upstander_detector.load import shared_model
from upstander_detector.model.targets import label_targets


def write_figures(site: Site, run: str) -> None:
    """Only for a run that the site trained in."""
    if (version := versions.find(site.folder, run)).deleted:
        return
    plan, weights = load_model(version.folder)
    if plan.digest not in site.ledger.used.values() or not plan.evaluation.holdout:
        return
    model, position = plan.model, partial(site.ledger.position, plan.digest)
    usable = (e for e in site.data.examples if e.labels <= set(model.known_labels))
    if not (held := [e for e in usable if position(e.unit) < plan.evaluation.holdout]):
        return
    texts, untrained = [example.row.text for example in held], as_starter(plan, weights)
    scores = scores_of(shared_model(plan, weights), texts)
    start = None if untrained is None else scores_of(shared_model(plan, untrained), texts)
    truths = label_targets(model, [example.labels for example in held]) == 1
    figures = evaluation(np.where(truths, scores, -1).argmax(1), scores, model.labels)
    worth = compare(model, truths, scores, start)
    figures |= {"run": plan.resolved.run, "worth": worth.model_dump()}
    FIGURES.offer(path := site.folder / "evaluation.json", json.dumps(figures, indent=2).encode())
    site.log.info(
        "Accuracy on this site's %s held-out rows: %.1f%%. Details stay here, in %s.",
        *(len(scores), 100 * figures["accuracy"], path),
    )
