"""`backup`, `restore` and `recover`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli import options
from upstander.cli.output import printable, stdout

if TYPE_CHECKING:
    from upstander_detector.files.header import Columns

_EVERY_MESSAGE = "Every message that the site has ever trained on."


def backup(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A site's folder, the server's, or init's.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file that ends in .zip.")],
) -> None:
    """Copy a folder into one file. It is safe while the client, the server or serve runs."""
    from upstander.upkeep.backups import back_up

    about = back_up(folder, out)
    held = "the site's key, queue and corrections" if about.kind == "site" else "private keys"
    stdout.print(printable(f"Wrote {out}. It holds {held}, so guard it like the folder."))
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
    from upstander.upkeep import backups

    with backups.unpacked(file, folder) as (about, copy):
        said = printable(f"{folder} from the backup of {about.time}")
        if about.kind != "site":
            backups.put_back_server(copy, folder)
            stdout.print(f"Restored {said}. Repeat every enrolment and revocation since then.")
            return

        from upstander.upkeep.restoring import put_back
        from upstander_client.site.rows import source_of

        restored = put_back(copy, folder)
    stdout.print(
        f"Restored {said}: {printable(', '.join(restored.names)) or 'nothing was missing'}."
    )
    stdout.print("If the old folder still exists anywhere, never start a client on it again.")
    if not restored.erasures_survived:
        stdout.print("Repeat every erasure since then, before the client starts.")
    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    if restored.awaited:
        stdout.print(printable(f"{restored.awaited} is missing. Bring it back first, if you can."))
    if not restored.awaited and (source := source_of(folder, data, columns)):
        _mend(folder, *source, from_backup=False, dispute=False)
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
    from upstander_client.privacy.policy import Policy
    from upstander_common.formats.folders import POLICY

    found = mend(folder, data, columns, from_backup, dispute)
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
