"""`models`: which of a folder's models is in use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli import options
from upstander.cli.output import logging_to_stderr, print_json, print_table, printable, stdout
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_common.formats.versions import Version


def _flag(name: str, text: str) -> object:
    return typer.Option(name, help=text)


def models(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The server's folder, or a site's.")
    ],
    roll_back: Annotated[
        bool, _flag("--roll-back", "Go back to the model before. A site pins it.")
    ] = False,
    use: Annotated[
        str | None, typer.Option(metavar="ID|N", help="Put this model in use. A site pins it.")
    ] = None,
    pin: Annotated[bool, _flag("--pin", "Keep the model in use until --unpin.")] = False,
    unpin: Annotated[bool, _flag("--unpin", "Take up new models again.")] = False,
    approve: Annotated[bool, _flag("--approve", "Put the waiting model in use.")] = False,
    reject: Annotated[bool, _flag("--reject", "Turn the waiting model down.")] = False,
    delete: Annotated[
        list[str] | None, typer.Option(metavar="ID|N", help="Delete a model. Repeatable.")
    ] = None,
    delete_old: Annotated[
        bool, _flag("--delete-old", "Delete every model from before the one in use.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List the models that a folder has received, choose the one in use, or delete some."""
    from upstander.upkeep import models as upkeep
    from upstander_common.formats import versions
    from upstander_common.formats.folders import SERVER

    if not folder.is_dir():
        raise UpstanderError(f"{folder}: no such folder.")
    sites_only = {"--pin": pin, "--unpin": unpin, "--approve": approve, "--reject": reject}
    others = {"--roll-back": roll_back, "--use": use is not None, "--delete-old": delete_old}
    given = [flag for flag, on in (others | {"--delete": delete} | sites_only).items() if on]
    if given[1:]:
        raise UpstanderError(f"give {given[0]} or {given[1]}, not both.")
    at_server = (folder / SERVER).is_file()
    if at_server and any(sites_only.values()):
        raise UpstanderError(
            f"{given[0]} is for a site's folder. Each site decides what it serves."
        )
    with logging_to_stderr():
        if roll_back or use is not None:
            wanted = versions.previous(folder) if use is None else versions.find(folder, use)
            upkeep.use(folder, wanted)
        elif pin:
            if (used := versions.in_use(folder)) is None:
                raise UpstanderError(f"{folder} has no model in use to pin.")
            upkeep.use(folder, used)
        elif unpin or approve or reject:
            from upstander.upkeep import choosing

            (choosing.unpin if unpin else choosing.approve if approve else choosing.reject)(folder)
        elif delete_old:
            upkeep.delete_old(folder)
        elif delete:
            upkeep.delete(folder, [versions.find(folder, name) for name in delete])
    _show(folder, at_server, as_json)


def _show(folder: Path, at_server: bool, as_json: bool) -> None:
    from upstander_common.formats import choice, versions

    used, known = versions.in_use(folder), versions.versions(folder)
    chosen = choice.Choice() if at_server else choice.choice(folder)

    def states(version: "Version") -> dict[str, bool]:
        return {
            "in_use": version == used,
            "pinned": version == used and chosen.pinned,
            "waiting": version.id == chosen.waiting,
            "deleted": version.deleted,
        }

    def words(version: "Version") -> str:
        said = ", ".join(name.replace("_", " ") for name, on in states(version).items() if on)
        return said or ("" if version.record.promoted else "not promoted")

    if as_json:
        shown = {"run", "time", "promoted"}
        records = ((v, v.record.model_dump(include=shown)) for v in known)
        print_json([{"id": v.id, "number": v.number} | states(v) | about for v, about in records])
    elif not known:
        stdout.print(f"{folder} has received no model yet.")
    else:
        rows = [(v.id, v.record.time, v.folder.name, words(v)) for v in known]
        print_table(("Model", "Received", "In models/", ""), rows, left=4)
        if chosen.notice:
            stdout.print(printable(f"{chosen.notice} Give --approve or --reject."))
        elif chosen.pinned:
            stdout.print("No new model is put in use until you give --unpin.")
