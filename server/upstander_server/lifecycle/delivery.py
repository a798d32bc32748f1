"""The end of a run: calibrate and keep the model, promote it unless it is worse, and send it."""

import logging
import shutil
import time
from pathlib import Path

from upstander_common.errors import Reason
from upstander_common.formats import versions
from upstander_common.formats.folders import MODEL, ROUNDS
from upstander_common.formats.model_folder import load_model
from upstander_common.wire import messages
from upstander_common.wire.codec import new_message
from upstander_common.wire.messages import Ask, Task
from upstander_server.lifecycle import promotion
from upstander_server.lifecycle.checkpoint import Checkpoint, Progress
from upstander_server.rounds.evaluation import validate
from upstander_server.rounds.fitting import calibrate
from upstander_server.rounds.roster import Roster
from upstander_server.transport.grid import HopelessError
from upstander_server.transport.sites import SiteGrid

log = logging.getLogger("upstander.server")


def conclude(checkpoint: Checkpoint, grid: SiteGrid, roster: Roster, folder: Path) -> None:
    """Each step can be repeated, so a server that is killed in the middle does no harm."""
    progress = checkpoint.progress
    if not progress.applied:
        raise HopelessError(
            "no round reached its quorum of usable updates, so there is no model. "
            f"{folder / ROUNDS} gives the reason for each site."
        )
    version = versions.version_of(folder, progress.plan.resolved.run)
    version = version or _keep(checkpoint, grid, roster, folder)
    progress.stage, progress.promoted = "delivering", version.record.promoted
    checkpoint.save(folder)
    _send(progress, version, grid, roster)
    shutil.copyfile(folder / ROUNDS, version.folder / ROUNDS)
    progress.stage = "complete"
    checkpoint.save(folder)
    place = folder / MODEL if progress.promoted else version.folder
    log.info("Model %s is in %s.", version.record.run, place)


def _keep(checkpoint: Checkpoint, grid: SiteGrid, roster: Roster, folder: Path) -> versions.Version:
    progress, model = checkpoint.progress, checkpoint.optimiser.average.copy()
    plan = progress.plan
    roster.wait_for(lambda expected: expected & progress.joined.public)
    if "validation" not in progress.latest and (
        found := validate(grid, plan, roster.validators(), progress.round, model)
    ):
        progress.accuracy["validation"] = found
    progress.objection = promotion.objection(progress, checkpoint.screening)
    if plan.resolved.parent and not (progress.objection or promotion.compared_on(progress)):
        log.warning("The new model is promoted unchecked: there was nothing to measure both on.")
    temperature = calibrate(grid, plan, roster, model)
    return versions.keep(folder, plan, model, not progress.objection, temperature)


def _send(progress: Progress, version: versions.Version, grid: SiteGrid, roster: Roster) -> None:
    plan, weights = progress.plan, messages.vector_record(load_model(version.folder)[1])
    content = messages.request(plan, Task(promote=progress.promoted), weights)
    tried, deadline = set(progress.served), time.monotonic() + plan.federation.deadline
    while time.monotonic() < deadline:
        due = roster.look() - tried
        if not (due or roster.expected() - tried):
            return
        tried |= due
        requests = [new_message(content, node, Ask.FINISH) for node in due]
        for reply in grid.send_and_receive(requests, timeout=plan.federation.deadline):
            if reply.has_content():
                progress.served.add(reply.metadata.src_node_id)
            elif reply.error.code == Reason.DISCONNECTED:
                tried.discard(reply.metadata.src_node_id)
        roster.pause()
