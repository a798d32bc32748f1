"""The Flower ServerApp, and `upstander server`, which runs it over gRPC."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout
from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import PLAN, ServerSettings
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout, check_update_fits
from upstander_server.lifecycle import retraining
from upstander_server.lifecycle.checkpoint import Checkpoint
from upstander_server.monitoring.history import LOCK
from upstander_server.monitoring.monitor import monitoring
from upstander_server.run import Run
from upstander_server.transport.grid import GrpcGrid
from upstander_server.transport.sites import SiteGrid, node_of
from upstander_server.transport.superlink import SuperLinkGrid

log = logging.getLogger("upstander.server")

app = ServerApp()


@app.main()
def _main(grid: Grid, context: Context) -> None:
    """On a SuperLink the run's configuration names the server's folder."""
    folder, finish = Path(str(context.run_config["folder"])), bool(context.run_config.get("finish"))
    if isinstance(grid, GrpcGrid):
        run_on(folder, grid, finish, grid.connected)
        return
    with _holding(folder, bool(context.run_config.get("new-run")), None) as plan:
        run_on(folder, SuperLinkGrid(grid, folder, plan), finish)


def run_on(
    folder: Path,
    grid: SiteGrid,
    finish: bool,
    connected: Callable[[], Mapping[str, datetime]] | None = None,
) -> None:
    checkpoint = _resumed(folder)
    with monitoring(folder, checkpoint.progress, connected) as activity:
        Run(checkpoint, grid, folder, activity).complete(finish)


def serve(
    folder: Path,
    new_run: bool = False,
    wanted: ResolvedPlan | None = None,
    finish: bool = False,
    start: retraining.Start | None = None,
) -> None:
    """Start or resume the folder's run. With `new_run`, one that follows it, under `wanted`."""
    with _holding(folder, new_run, wanted, start) as plan:
        progress, settings = _resumed(folder).progress, ServerSettings.of(folder)
        if progress.stage == "complete" and progress.served >= set(map(node_of, settings.sites)):
            log.info("Run %s is already complete. To train on, give --new-run.", plan.resolved.run)
            return
        with GrpcGrid(folder, plan) as grid:
            log.info(
                "Listening on %s, port %s, for run %s.", settings.host, grid.port, plan.resolved.run
            )
            app(grid, Context(0, 0, {}, RecordDict(), {"folder": str(folder), "finish": finish}))


def _resumed(folder: Path) -> Checkpoint:
    return Checkpoint.resume(folder, ResolvedPlan.read(folder / PLAN))


@contextmanager
def _holding(
    folder: Path, new_run: bool, wanted: ResolvedPlan | None, start: retraining.Start | None = None
) -> Iterator[ResolvedPlan]:
    ServerSettings.of(folder)
    try:
        # `report` takes the lock for an instant, to learn whether a server is running.
        lock = FileLock(folder / LOCK, timeout=0.25).acquire()
    except Timeout:
        raise UpstanderError(f"another server is using {folder}. Stop it first.") from None
    with lock:
        retraining.complete_swap(folder)
        if new_run:
            retraining.begin_new_run(folder, ResolvedPlan.read(folder / PLAN), wanted, start)
        plan = ResolvedPlan.read(folder / PLAN)
        check_update_fits(plan, Layout(plan.resolved.tensors))
        yield plan
