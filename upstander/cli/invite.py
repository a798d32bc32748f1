"""`invite`, `admit` and `join`."""

import shlex
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.enrol import Federation, Move
from upstander.cli.output import logging_to_stderr, printable, stdout
from upstander_common.errors import UpstanderError


def invite(
    federation: Federation,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The sites to invite.")],
    days: Annotated[int, typer.Option(min=1, max=90, help="How long each invitation lasts.")] = 7,
    renew: Annotated[bool, typer.Option("--renew", help="They are already enrolled.")] = False,
    host: Annotated[
        str | None, typer.Option(help="Where sites reach admit. At first the server's host.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65_535, help="At first the server's port plus 2.")
    ] = None,
) -> None:
    """Write an invitation for each of some more sites. It works once, and expires."""
    from upstander.provision import invitations

    written = invitations.invite(federation, names, timedelta(days=days), renew, host, port)
    first = next(iter(written.values()))
    stdout.print(
        f"Send each site its invitation, privately. It lasts until {first.expires:%Y-%m-%d}:"
    )
    for path in written:
        stdout.print(printable(f"  {path}"))
    stdout.print(
        f"While they join, run this where they can reach {first.authority_at.target}:\n"
        f"  upstander admit {shlex.quote(str(federation))}"
    )


def admit(federation: Federation, json_logs: options.JsonLogs = False) -> None:
    """Let the invited sites join, and stop when they all have."""
    from upstander.provision import admitting

    with logging_to_stderr(json_logs):
        admitting.admit(federation)


def join(
    file: Annotated[Path, typer.Argument(metavar="INVITATION", help="From the coordinator.")],
    folder: Annotated[
        Path, typer.Argument(metavar="SITE", help="A new folder, or that of serve's queue.")
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Agree without being asked.")] = False,
    move: Move = False,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a coordinator that is away.")
    ] = 30,
) -> None:
    """See an invitation's terms, and join with a key that never leaves this machine."""
    from upstander.provision import joining

    def agree(terms: list[str]) -> None:
        stdout.print("\n".join(map(printable, terms)))
        if not (yes or (sys.stdin and sys.stdin.isatty())):
            raise UpstanderError("nothing was done. To agree to these terms, give --yes.")
        if not (yes or typer.confirm("Join?")):
            raise UpstanderError("you did not agree, so nothing was done.")

    site = joining.join(file, folder, agree, move, wait).site
    stdout.print(printable(f"{site.name} has joined."))
    stdout.print(
        "If serve is using this folder, restart it. To train on your moderators' decisions, run:\n"
        f"  upstander client {shlex.quote(str(folder))}"
    )
