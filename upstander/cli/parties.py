"""`server` and `client`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli import options
from upstander.cli.output import logging_to_stderr
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_common.plan import ResolvedPlan


def server(
    folder: Annotated[Path, typer.Argument(help="The server's folder from init.")],
    new_run: Annotated[
        bool,
        typer.Option("--new-run", help="Train on from the last model, with any changes given."),
    ] = False,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="With --new-run: build on no earlier model.")
    ] = False,
    only_new: Annotated[
        bool,
        typer.Option(
            "--only-new", help="With --new-run: spend only on new messages, once enough are."
        ),
    ] = False,
    min_new: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**12, metavar="N", help="How many are enough. Else the noise decides."
        ),
    ] = None,
    finish: Annotated[
        bool, typer.Option("--finish", help="End an unfinished run with the model so far.")
    ] = False,
    json_logs: options.JsonLogs = False,
    preset: options.Preset = None,
    plan: options.PlanFile = None,
    overrides: options.Overrides = None,
) -> None:
    """Coordinate a run, or resume it. The server never sees a message."""
    from upstander_server.app import serve
    from upstander_server.lifecycle.retraining import Start

    with logging_to_stderr(json_logs):
        changed = bool(preset or plan or overrides)
        if changed and not new_run:
            raise UpstanderError("a run's plan is fixed. To change it, give --new-run as well.")
        if new_run and finish:
            raise UpstanderError("give --new-run or --finish, not both.")
        start = Start(from_scratch, only_new or min_new is not None, min_new)
        if start != Start() and not new_run:
            flag = "--from-scratch" if from_scratch else "--only-new"
            raise UpstanderError(f"{flag} says how a new run begins. Give --new-run as well.")
        if start.from_scratch and start.only_new:
            raise UpstanderError("give --from-scratch or --only-new, not both.")
        wanted = _changed_plan(folder, preset, plan, overrides or []) if changed else None
        serve(folder, new_run, wanted, finish, start)


def _changed_plan(
    folder: Path, preset: str | None, file: Path | None, overrides: list[str]
) -> "ResolvedPlan":
    from upstander.provision.draft import Draft
    from upstander_common.formats.folders import PLAN, ServerSettings
    from upstander_common.plan import ResolvedPlan

    ServerSettings.of(folder)
    draft = Draft.load(preset, file, overrides, base=ResolvedPlan.read(folder / PLAN)).plan()
    if find_spec("torch") is None:
        raise UpstanderError(
            "solving the noise for a changed plan needs the full installation, and this one has no "
            "torch. Use the client's image, or give --new-run alone."
        )

    from upstander.provision.resolve import resolve

    return resolve(draft)


def client(
    folder: Annotated[Path, typer.Argument(help="This site's folder, from init or enrol.")],
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Labelled messages, beside the moderators' decisions."),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a server that is away.")
    ] = 600,
    stay: Annotated[
        bool, typer.Option("--stay", help="Join every later run too, reading the file afresh.")
    ] = False,
    explain: Annotated[
        int, typer.Option(min=0, max=100, metavar="N", help="At the end, explain N own messages.")
    ] = 0,
    device: options.Device = None,
    json_logs: options.JsonLogs = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Take part in a run as one site. No message leaves this machine."""
    from upstander.sites.client import take_every_run, take_one_run
    from upstander.sites.job import Job

    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    job = Job(folder, data, columns, explain, json_logs)
    with logging_to_stderr(json_logs):
        (take_every_run if stay else take_one_run)(job, wait)
