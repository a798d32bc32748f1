"""Putting a backup back, all at once, and without undoing what was revoked since."""

import filecmp
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upstander.provision.register import withdraw_again
from upstander.upkeep.backups import Backup, party
from upstander_common.errors import UpstanderError
from upstander_common.formats.beside_backups import kept_beside_backups
from upstander_common.formats.files import is_unused
from upstander_common.formats.folders import SERVER, ServerSettings
from upstander_common.formats.transaction import Transaction, transaction


@contextmanager
def unpacked(backup: Backup, folder: Path) -> Iterator[tuple[Path, Transaction]]:
    """All of a backup, checked, in a place from which a transaction can take it into `folder`."""
    made = not folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with transaction(folder) as change:
            yield backup.unpack(change.scratch()), change
    except BaseException:
        if made and all(path.suffix == ".lock" for path in folder.iterdir()):
            for lock in folder.iterdir():
                lock.unlink()
            folder.rmdir()
        raise


def restore_server(backup: Backup, folder: Path) -> int | None:
    """Returns how many certificates were revoked after the backup, or None if nothing says."""
    kind = backup.about.kind
    with unpacked(backup, folder) as (copy, change):
        backup.find_lists(party(copy, kind), party(folder, kind))
        lists = kept_beside_backups(party(copy, kind), SERVER)
        revoked = _revoke_again(party(copy, kind), lists)
        withdraw_again(copy)
        if is_unused(folder):
            # Last comes what lets a server start.
            for path in sorted(copy.iterdir(), key=lambda path: path.stem == "server"):
                path.rename(change.replace(path.name))
        elif not _holds(folder, copy):
            raise UpstanderError(f"{folder} is already in use. Restore into a new or empty folder.")
    return revoked if lists else None


def _revoke_again(server: Path, lists: list[Path]) -> int:
    settings = before = ServerSettings.of(server)
    for later in map(ServerSettings.read, lists):
        if new := [mark for mark in later.revoked if mark not in settings.revoked]:
            sites = tuple(site for site in settings.sites if site in later.sites)
            changes = {"sites": sites, "revoked": (*settings.revoked, *new)}
            settings = settings.model_copy(update=changes)
    if settings != before:
        settings.write(server / SERVER)
    return len(settings.revoked) - len(before.revoked)


def _holds(folder: Path, copy: Path) -> bool:
    """As it does when a restore that was killed is run again."""
    names = [path.relative_to(copy) for path in copy.rglob("*") if path.is_file()]
    return len(filecmp.cmpfiles(folder, copy, list(map(str, names)), shallow=False)[0]) == len(
        names
    )
