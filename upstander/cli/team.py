"""`accounts`, `alerts` and `webhook`: who may use a service, and whom it tells."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli.output import logging_to_stderr, print_json, print_table, stderr, stdout
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_moderation.feedback import Feedback
    from upstander_moderation.store.accounts import Accounts

accounts = typer.Typer(help="Add and remove moderators and platforms' keys.", no_args_is_help=True)
alerts = typer.Typer(
    help="Tell a person at once of a threat, or of a child at risk.", no_args_is_help=True
)
webhook = typer.Typer(help="Report each decision to a platform.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The folder that serve stores in. Its log names it.")]
Address = Annotated[
    str, typer.Argument(metavar="URL", help="An address that Apprise knows, such as mailtos://…")
]
Name = Annotated[str, typer.Argument(metavar="NAME")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        help="PostgreSQL, as postgresql://USER@HOST/NAME. The folder remembers it.",
    ),
]


class Role(StrEnum):
    LEAD = "lead"
    MODERATOR = "moderator"


def opened(folder: Path, database: str | None = None) -> "Feedback":
    from upstander.sites.moderation import feedback_of
    from upstander_moderation.store.moving import relocate

    if database:
        relocate(folder, database)
    return feedback_of(folder)


@accounts.command()
def add(
    folder: Folder,
    name: Name,
    lead: Annotated[
        bool,
        typer.Option("--lead", help="They may also read cases, erase, and reopen any decision."),
    ] = False,
    database: DatabaseUrl = None,
) -> None:
    """Add a moderator. It asks for their password, or reads it from standard input."""
    (stored := _accounts(folder, database)).add_moderator(name, _password(), lead)
    stdout.print("Added. From now on, every caller needs an account or the token.")
    if not any(caller.lead for caller, _ in stored.all()):
        stderr.print(
            "Nobody is a lead yet, so nobody can read a case. See upstander accounts role."
        )


@accounts.command()
def role(folder: Folder, name: Name, role: Role) -> None:
    """Make a moderator a lead, or no longer one."""
    _accounts(folder).set_lead(name, role == Role.LEAD)
    stdout.print("Changed.")


@accounts.command()
def add_key(
    folder: Folder,
    name: Name,
    shares_with: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Another key, whose people and threads are the same."),
    ] = None,
    database: DatabaseUrl = None,
) -> None:
    """Print a new key for a platform. It can submit and score, and cannot read the queue."""
    stdout.print(_accounts(folder, database).add_key(name, shares_with))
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

    found = _accounts(folder).all()
    if as_json:
        print_json(
            [
                {"name": one.name, "kind": one.kind, "created": stamp(made), "lead": one.lead}
                for one, made in found
            ]
        )
    else:
        rows = [(one.name, "lead" if one.lead else one.kind, stamp(made)) for one, made in found]
        print_table(("Name", "Kind", "Created"), rows, left=3)


@alerts.command("add")
def add_alert(folder: Folder, url: Address, database: DatabaseUrl = None) -> None:
    """Send alerts to an address. An alert has a link, and no message or name."""
    from upstander_moderation.queue.alerts import add

    add(_existing(folder, database).database, url)
    stdout.print("Added. Try it with upstander alerts test.")


@alerts.command("list")
def list_alerts(folder: Folder) -> None:
    """List the addresses, without their passwords."""
    from upstander_moderation.queue.alerts import addresses

    with _existing(folder).database.read() as connection:
        found = addresses(connection)
    for address in found:
        failing = f" (failing: {address.problem})" if address.problem else ""
        print(f"{address.url}{failing}")
    if not found:
        stderr.print("Nobody is told of danger. Give an address to upstander alerts add.")


@alerts.command("remove")
def remove_alert(folder: Folder, url: Address) -> None:
    """Stop sending alerts to an address."""
    from upstander_moderation.queue.alerts import remove

    remove(_existing(folder).database, url)
    stdout.print("Removed.")


@alerts.command("test")
def try_alerts(folder: Folder) -> None:
    """Send a test to every address now."""
    from upstander_moderation.queue.alerts import send_test

    if not (accepted := send_test(_existing(folder).database)):
        raise UpstanderError("there is no address to test. Give one to upstander alerts add.")
    for url in filter(accepted.get, accepted):
        print(f"Sent to {url}")
    if failed := [url for url in accepted if not accepted[url]]:
        raise UpstanderError(
            f"the test was not accepted at {', '.join(failed)}. Check the server and the password."
        )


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
