"""Calibrating a run's model on public data."""

import logging

from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout, Vector
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask
from upstander_server.rounds import papers
from upstander_server.rounds.evaluation import ask_for_vectors
from upstander_server.rounds.roster import Roster
from upstander_server.transport.sites import SiteGrid

log = logging.getLogger("upstander.server")

_TEMPERATURES = (0.2, 20.0)


def calibrate(grid: SiteGrid, plan: ResolvedPlan, roster: Roster, model: Vector) -> float:
    """Fit `model` to a public site's data, if any. Returns what the heads were divided by."""
    layout, nodes = Layout(plan.resolved.tensors), roster.validators()[:1]
    request = messages.request(plan, vector=messages.vector_record(model))
    if papers.after_the_rounds(grid, plan, roster, model):
        return 1.0
    if plan.model.harm_weight < 1:
        return 1.0  # A temperature would scale the correction back up to suit the sites' topics.
    fitted = ask_for_vectors(grid, plan, nodes, Ask.CALIBRATE, request, 1)
    temperature = float(fitted[0].clip(*_TEMPERATURES)[0]) if fitted else 1.0
    if fitted:
        log.info("Calibrated on public data, with a temperature of %.3g.", temperature)
    model[: layout.trained("heads")] /= temperature
    return temperature
