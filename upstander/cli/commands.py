"""Every command. Each imports what it needs when it runs, so that help is quick."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import click
import typer

from upstander.cli import (
    connect,
    data,
    demo,
    detect,
    erase,
    federate,
    models,
    moderate,
    personalise,
    privacy,
    recover,
    starter,
)
from upstander.cli.output import announcing_files, printable
from upstander_common.errors import UpstanderError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"upstander {version('upstander')}")
        raise typer.Exit


@app.callback()
def _upstander(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train one cyberbullying detector across sites that cannot share their messages."""


app.command(rich_help_panel="Try it")(demo.demo)
federate.register(app)
detect.register(app)
moderate.register(app)
app.add_typer(connect.app, name="connect", rich_help_panel="Moderate")
app.command(rich_help_panel="Use a model")(personalise.personalise)
app.command(rich_help_panel="Run a federation")(privacy.privacy)
for tool in (models.models, erase.erase, recover.backup, recover.restore, recover.recover):
    app.command(rich_help_panel="Look after a federation")(tool)
app.add_typer(data.app, name="data", rich_help_panel="Prepare data")
app.command(rich_help_panel="Prepare data")(starter.build_starter)


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with announcing_files():
            sys.exit(app(prog_name="upstander", standalone_mode=False))
    except click.ClickException as error:
        if error.format_message():
            _fail(f"{error.format_message()} See --help.", 2)
    except click.Abort:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(1)
    except UpstanderError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), 1)


def _fail(message: str, status: int) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
