"""`accounts` and `webhook`: who may use a service, and whom it tells of decisions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli.output import logging_to_stderr, print_json, print_table, stderr, stdout
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_moderation.feedback import Feedback
    from upstander_moderation.store.accounts import Accounts

accounts = typer.Typer(help="Add and remove moderators and platforms' keys.", no_args_is_help=True)
webhook = typer.Typer(help="Report each decision to a platform.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The folder that serve stores in. Its log names it.")]
Name = Annotated[str, typer.Argument(metavar="NAME")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        help="PostgreSQL, as postgresql://USER@HOST/NAME. The folder remembers it.",
    ),
]


def opened(folder: Path, database: str | None = None) -> "Feedback":
    from upstander.sites.moderation import feedback_of
    from upstander_moderation.store.moving import relocate

    if database:
        relocate(folder, database)
    return feedback_of(folder)


@accounts.command()
def add(folder: Folder, name: Name, database: DatabaseUrl = None) -> None:
    """Add a moderator. It asks for their password, or reads it from standard input."""
    _accounts(folder, database).add_moderator(name, _password())
    stdout.print("Added. From now on, every caller needs an account or the token.")


@accounts.command()
def add_key(folder: Folder, name: Name, database: DatabaseUrl = None) -> None:
    """Print a new key for a platform. It can submit and score, and cannot read the queue."""
    stdout.print(_accounts(folder, database).add_key(name))
    stderr.print("The key is shown only now. Every caller now needs an account or the token.")


@accounts.command()
def password(folder: Folder, name: Name) -> None:
    """Give a moderator a new password, and sign them out everywhere."""
    _accounts(folder).set_password(name, _password())
    stdout.print("Changed.")


@accounts.command()
def remove(
    folder: Folder,
    name: Name,
    last: Annotated[bool, typer.Option("--last", help="Even if no account remains.")] = False,
) -> None:
    """Remove a moderator or a key. The record of their decisions stays."""
    _accounts(folder).remove(name, last)
    stdout.print("Removed.")


@accounts.command("list")
def list_accounts(
    folder: Folder,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the moderators and the keys."""
    from upstander_moderation.queue.items import stamp

    rows = [(caller.name, caller.kind, stamp(made)) for caller, made in _accounts(folder).all()]
    if as_json:
        print_json([dict(zip(("name", "kind", "created"), row, strict=True)) for row in rows])
    else:
        print_table(("Name", "Kind", "Created"), rows, left=3)


@webhook.command("set")
def set_webhook(
    folder: Folder,
    url: Annotated[str, typer.Argument(metavar="URL", help="Where each report is posted.")],
    new_secret: Annotated[bool, typer.Option("--new-secret", help="Replace the secret.")] = False,
    database: DatabaseUrl = None,
) -> None:
    """Set the address, and print the secret that signs each report."""
    from upstander_moderation.queue.webhook import set_address

    stdout.print(set_address(_existing(folder, database).database, url, new_secret))


@webhook.command("remove")
def remove_webhook(folder: Folder) -> None:
    """Stop reporting, and drop the reports that still wait."""
    from upstander_moderation.queue.webhook import remove_address

    dropped = remove_address(_existing(folder).database)
    stdout.print(f"Removed. Reports that were still waiting: {dropped:,}.")


def _existing(folder: Path, database: str | None = None) -> "Feedback":
    """An account in a mistyped folder would leave the real service open."""
    if not folder.is_dir():
        raise UpstanderError(
            f"{folder} is not a folder. Give the one that serve's log names, or make it first."
        )
    with logging_to_stderr():
        return opened(folder, database)


def _accounts(folder: Path, database: str | None = None) -> "Accounts":
    from upstander_moderation.store.accounts import Accounts

    return Accounts(_existing(folder, database).database)


def _password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
