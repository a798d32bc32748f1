"""What the papers' models fit outside the rounds. The rest of the server knows nothing of it."""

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


def before_the_heads(grid: SiteGrid, plan: ResolvedPlan, roster: Roster, model: Vector) -> None:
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


def after_the_rounds(grid: SiteGrid, plan: ResolvedPlan, roster: Roster, model: Vector) -> bool:
    """Fit the last layer on public data. Returns whether the model has one."""
    if not plan.model.fits_fusion:
        return False
    fusion = Layout(plan.resolved.tensors).split(model)[FUSION].reshape(-1)
    request = messages.request(plan, vector=messages.vector_record(model))
    nodes = roster.validators()[:1]
    if changes := ask_for_vectors(grid, plan, nodes, Ask.FUSE, request, len(fusion)):
        fusion += changes[0]
        log.info("Fitted the last layer on public data.")
    else:
        log.warning("No site has public data, so the members count alike and nothing is tuned.")
    return True


def before_the_next_run(plan: ResolvedPlan, model: Vector) -> None:
    """The last layer is fitted afresh after each run."""
    if FUSION in plan.resolved.tensors:
        Layout(plan.resolved.tensors).split(model)[FUSION][:] = 0
