"""What is fitted outside the rounds: a GBLS's features, and the last layer or the temperature."""

import logging
import math

import numpy as np

from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import FUSION, Layout, Vector
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask
from upstander_server.rounds.evaluation import ask_for_vectors
from upstander_server.rounds.roster import Roster
from upstander_server.transport.sites import SiteGrid

log = logging.getLogger("upstander.server")

_TEMPERATURES = (0.2, 20.0)


def select_features(grid: SiteGrid, plan: ResolvedPlan, roster: Roster, model: Vector) -> None:
    """Mark in `model` the inputs that each GBLS leaves out. Private data has no say in them."""
    settings, tensors = plan.model.gbls, Layout(plan.resolved.tensors).split(model)
    if plan.model.head != "gbls" or settings.selection == "none":
        return
    marks = [tensors[f"{name}.dropped"] for name in plan.model.short_names]
    nodes = roster.trainers() if plan.privacy.mode == "off" else roster.validators()
    request, sizes = (
        messages.request(plan, vector=messages.vector_record(model)),
        [*map(len, marks)],
    )
    total = np.zeros(sum(sizes))
    for scores in ask_for_vectors(grid, plan, nodes, Ask.SELECT, request, len(total)):
        total += scores
    if not total.any():
        log.warning("Every feature is kept: selecting them needs public data, or privacy off.")
        return
    for dropped, part in zip(marks, np.split(total, np.cumsum(sizes)[:-1]), strict=True):
        dropped[:] = 1
        dropped[np.argsort(-part, kind="stable")[: math.ceil(settings.keep * len(part))]] = 0


def calibrate(grid: SiteGrid, plan: ResolvedPlan, roster: Roster, model: Vector) -> float:
    """Fit `model` to a public site's data, if any. Returns what the heads were divided by."""
    layout, nodes = Layout(plan.resolved.tensors), roster.validators()[:1]
    request = messages.request(plan, vector=messages.vector_record(model))
    if plan.model.fits_fusion:
        fusion = layout.split(model)[FUSION].reshape(-1)
        changes = ask_for_vectors(grid, plan, nodes, Ask.FUSE, request, len(fusion))
        if changes:
            fusion += changes[0]
            log.info("Fitted the last layer on public data.")
        else:
            log.warning("No site has public data, so the members count alike and nothing is tuned.")
        return 1.0
    if plan.model.harm_weight < 1:
        return 1.0  # A temperature would scale the correction back up to suit the sites' topics.
    fitted = ask_for_vectors(grid, plan, nodes, Ask.CALIBRATE, request, 1)
    temperature = float(fitted[0].clip(*_TEMPERATURES)[0]) if fitted else 1.0
    if fitted:
        log.info("Calibrated on public data, with a temperature of %.3g.", temperature)
    model[: layout.trained("heads")] /= temperature
    return temperature
