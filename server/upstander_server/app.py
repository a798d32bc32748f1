"""The Flower ServerApp, and `upstander server`, which runs it over gRPC."""

import logging
from collections.abc import Mapping
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from upstander_common.errors import UpstanderError
from upstander_common.folders import PLAN, ROUNDS, SERVER, Credentials, ServerSettings
from upstander_common.layout import Layout, check_update_fits
from upstander_common.plan import ResolvedPlan
from upstander_server.grid import GrpcGrid
from upstander_server.run import Run

log = logging.getLogger("upstander.server")


def server_app(plan: ResolvedPlan, names: Mapping[int, str], folder: Path) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        Run(plan, grid, names, folder).complete()

    return app


def serve(folder: Path) -> None:
    if not (folder / SERVER).is_file():
        raise UpstanderError(f"{folder} is not a server's folder: it has no {SERVER}.")
    settings, plan = ServerSettings.read(folder / SERVER), ResolvedPlan.read(folder / PLAN)
    if (folder / ROUNDS).exists():
        raise UpstanderError(
            f"{folder} already holds a run, whose rounds the sites have paid for. "
            "It is not started again over the top."
        )
    check_update_fits(plan, Layout(plan.resolved.tensors))
    with GrpcGrid(settings, Credentials.read(folder), plan.federation.max_update_bytes) as grid:
        log.info(
            "Listening on %s, port %s, for run %s.", settings.host, grid.port, plan.resolved.run
        )
        server_app(plan, grid.names, folder)(grid, Context(0, 0, {}, RecordDict(), {}))
