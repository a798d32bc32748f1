"""`backup`, `restore` and `recover`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli import options
from upstander.cli.output import logging_to_stderr, printable, stdout

if TYPE_CHECKING:
    from upstander.upkeep.backups import Backup
    from upstander_detector.files.header import Columns

_NO_LIST = "Its lists were not beside it"
_EVERY_MESSAGE = "Every message that the site has ever trained on."


def backup(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A site's folder, the server's, or init's.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file that ends in .zip.")],
) -> None:
    """Copy a folder into one file. It is safe while the client, the server or serve runs."""
    from upstander.upkeep.backups import back_up, party, place_for
    from upstander_common.formats.beside_backups import places

    about = back_up(folder, out)
    held = "the site's key, queue and corrections" if about.kind == "site" else "private keys"
    stdout.print(printable(f"Wrote {out}. It holds {held}, so guard it like the folder."))
    lists = place_for(party(folder, about.kind), out)
    later = "erasures" if about.kind == "site" else "revocations"
    if lists in places(party(folder, about.kind)):
        stdout.print(f"Later {later} will be noted in {lists.name} beside it. Keep both together.")
    else:
        stdout.print(f"The folder cannot be written, so take a new backup after later {later}.")
    if (folder / "database.toml").exists():
        stdout.print("The queue is in another database, and not in this file. Back that up too.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What upstander backup wrote.")],
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or what is left of the site's.")
    ],
    data: Annotated[Path | None, typer.Option(metavar="FILE", help=_EVERY_MESSAGE)] = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Put a backup back. No file is overwritten, and a site's ε errs towards more spent."""
    from upstander.upkeep.backups import Backup
    from upstander.upkeep.restoring import restore_server

    backup = Backup.read(file)
    said = printable(f"Restored {folder} from the backup of {backup.about.time}")
    if backup.about.kind == "site":
        columns = options.columns(text_column, label_column, author_column, encoding, label_map)
        _restore_site(backup, folder, data, columns, said)
    elif (revoked := restore_server(backup, folder)) is None:
        stdout.print(f"{said}. {_NO_LIST}, so repeat every revocation and enrolment since then.")
    else:
        stdout.print(f"{said}. Repeat every enrolment since then.")
        if revoked:
            stdout.print(f"Certificates that were revoked since, and still are: {revoked:,}.")


def _restore_site(
    backup: "Backup", folder: Path, data: Path | None, columns: "Columns", said: str
) -> None:
    from upstander.upkeep.choosing import fit_personal
    from upstander.upkeep.restoring_site import restore_site
    from upstander_client.site.rows import source_of

    restored = restore_site(backup, folder)
    stdout.print(f"{said}: {printable(', '.join(restored.names)) or 'nothing was missing'}.")
    stdout.print("If the old folder still exists anywhere, never start a client on it again.")
    if restored.erasures is None:
        stdout.print(f"{_NO_LIST}. Repeat every erasure since then, before the client starts.")
    elif restored.erasures:
        stdout.print(f"Erasures that were made since, and still hold: {restored.erasures:,}.")
    if restored.awaited:
        stdout.print(printable(f"{restored.awaited} is missing. Bring it back first, if you can."))
    if not restored.awaited and (source := source_of(folder, data, columns)):
        _mend(folder, *source, from_backup=False, dispute=False)
        if restored.lost_personal:
            with logging_to_stderr():
                fit_personal(folder, source)
    else:
        command = f"upstander recover {shlex.quote(str(folder))} --data FILE"
        stdout.print(printable(f"To finish, give it the site's messages: {command}"))


def recover(
    folder: Annotated[Path, typer.Argument(help="The site's folder.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help=_EVERY_MESSAGE)],
    from_backup: Annotated[
        bool,
        typer.Option("--from-backup", help="The whole folder is a copy, and runs followed it."),
    ] = False,
    dispute: Annotated[
        bool,
        typer.Option("--dispute", help="Nothing was restored: the server's count is wrong."),
    ] = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Mend a ledger that is missing, damaged or an old copy. It errs towards more spent."""
    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    if not _mend(folder, data, columns, from_backup, dispute):
        stdout.print("If all of it was copied back by hand, run this again with --from-backup.")


def _mend(folder: Path, data: Path, columns: "Columns", from_backup: bool, dispute: bool) -> bool:
    """Returns whether anything was lost."""
    from upstander.sites.recovering import mend
    from upstander.sites.unfinished import finish_queue
    from upstander_client.privacy.ledger import UNITS
    from upstander_client.privacy.policy import Policy
    from upstander_common.formats.beside_backups import kept_beside_backups
    from upstander_common.formats.folders import POLICY

    finish_queue(folder)
    tags = b"".join(path.read_bytes() for path in kept_beside_backups(folder, UNITS))
    found = mend(folder, data, columns, from_backup, dispute, tags)
    units = f"{found.units:,} {Policy.read(folder / POLICY).unit}s"
    if found.releases:
        stdout.print(f"Booked {found.releases:,} lost releases against all {units}.")
    if found.retired:
        stdout.print(
            f"Nothing records all that was lost, so the {units} count as having spent their "
            "lifetime's budget. New ones start fresh."
        )
    if not (found.releases or found.retired):
        stdout.print("The ledger and its witness show nothing lost.")
    return bool(found.releases or found.retired)
