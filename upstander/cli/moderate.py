"""`serve` and `feedback`."""

import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli import options, team
from upstander.cli.output import logging_to_stderr, print_json, stdout
from upstander_common.errors import UpstanderError
from upstander_moderation import limits

if TYPE_CHECKING:
    from upstander_moderation.feedback import Feedback

feedback = typer.Typer(help="Export or delete moderators' corrections.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The folder that holds the corrections.")]


def register(app: typer.Typer) -> None:
    panel = "Moderate"
    app.command(rich_help_panel=panel)(serve)
    for name, group in (
        ("accounts", team.accounts),
        ("alerts", team.alerts),
        ("webhook", team.webhook),
        ("feedback", feedback),
    ):
        app.add_typer(group, name=name, rich_help_panel=panel)


def serve(
    model: options.Model = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="Serve a site's shared model, not its personal one.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. Beyond loopback, add accounts first."),
    ] = "127.0.0.1",
    folder: Annotated[
        Path | None,
        typer.Option(
            "--feedback",
            metavar="DIR",
            help="Where the queue and corrections go. By default, beside the model.",
        ),
    ] = None,
    rate: Annotated[
        int, typer.Option(min=1, help="The most requests a second from one address.")
    ] = limits.REQUESTS_A_SECOND,
    database: team.DatabaseUrl = None,
    keep_days: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=36_500,
            metavar="DAYS",
            help=f"How long queued messages are kept. At first {limits.KEEP_DAYS}, and remembered.",
        ),
    ] = None,
    sample: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            metavar="SHARE",
            help=f"Of allowed messages, to check. At first {limits.SAMPLE_SHARE}, and remembered.",
        ),
    ] = None,
    per_day: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=10_000_000,
            metavar="N",
            help="Queue about N items a day, the most harmful. Remembered, and 0 is no limit.",
        ),
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The address that a proxy gives the service.")
    ] = None,
    device: options.Device = None,
    json_logs: options.JsonLogs = False,
) -> None:
    """Serve verdicts over HTTP, and a queue whose decisions the model learns from."""
    from upstander_detector.model.starters import folder_of
    from upstander_moderation.feedback import folder_for
    from upstander_moderation.http import service
    from upstander_moderation.store.options import choose

    token = os.environ.get("UPSTANDER_TOKEN") or None
    given = {"keep_days": keep_days, "sample": sample, "per_day": per_day}
    chosen = {name: value for name, value in given.items() if value is not None}
    with logging_to_stderr(json_logs):
        listening = service.Listening(host, port, token, rate, public_url)
        if keep_days == 0 or any(map(math.isnan, chosen.values())):
            raise UpstanderError("--keep-days must be over 0, and --sample from 0 to 1.")
        served = folder_of(model)
        kept = team.opened(folder_for(served, folder), database)
        if chosen:
            with kept.database.write() as connection:
                choose(connection, **chosen)
        service.serve(served, kept, listening, shared)


@feedback.command()
def export(
    folder: Folder,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON Lines, with each text exactly as stored.")
    ] = False,
) -> None:
    """Print the corrections as CSV for a spreadsheet, newest first."""
    from upstander_moderation.http.spreadsheet import csv_lines

    store = _existing(folder).store
    if as_json:
        for item in store:
            line = {"id": item.id, "time": item.time, "text": item.text, "label": item.label}
            print_json(line | ({"any_of": item.labels} if len(item.labels) > 1 else {}))
    elif sys.stdout.isatty():
        # A message could hold codes that a terminal obeys.
        raise UpstanderError("send the CSV to a file, with > corrections.csv, or use --json.")
    else:
        sys.stdout.buffer.writelines(csv_lines(store))


@feedback.command()
def delete(
    folder: Folder,
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...")] = None,
    author: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="All that they wrote, in the queue too."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The author's platform, if several have that name."),
    ] = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="Also what a safeguarding case holds of theirs.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every correction.")] = False,
) -> None:
    """Delete corrections, so that no later run trains on them."""
    if [bool(ids), author is not None, everything].count(True) != 1:
        raise UpstanderError("give ids, or --author NAME, or --all.")
    kept, queued = _existing(folder), ""
    if author is not None:
        erased = kept.erase(author, source=source, cases=cases)
        count = erased.corrections
        queued = f" So went {erased.messages:,} queued messages." if erased.messages else ""
        if erased.cases:
            queued += (
                f" Cases still hold messages of theirs: {', '.join(map(str, erased.cases))}. "
                "If a lead agrees, run this again with --cases."
            )
        if erased.unchecked:
            queued += (
                f" {erased.unchecked:,} corrections were stored through another folder, whose "
                "feedback.key hides their authors. Run this there too."
            )
    elif ids:
        if missing := set(ids) - {correction.id for correction in kept.store}:
            raise UpstanderError(f"there is no correction {min(missing)}. Nothing was deleted.")
        count = sum(map(kept.store.delete, ids))
    else:
        count = kept.store.delete_all()
    stdout.print(f"Deleted {count:,}. {kept.store.count():,} remain.{queued}")


def _existing(folder: Path) -> "Feedback":
    from upstander_common.formats.folders import SITE
    from upstander_moderation.store.database import FEEDBACK

    kept = team.opened(folder)
    if not (kept.database.exists or (folder / SITE).is_file()):
        raise UpstanderError(f"{folder} has no {FEEDBACK}. Give the folder that serve's log names.")
    kept.store.count()  # A damaged file is refused before anything is printed.
    return kept
