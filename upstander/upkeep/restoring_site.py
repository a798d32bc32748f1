"""Putting a site's backup back, without forgetting what was spent or erased since."""

from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from filelock import FileLock, Timeout

from upstander.sites.unfinished import RESTORING, finish_queue, finish_restoring
from upstander.upkeep.backups import Backup
from upstander.upkeep.restoring import unpacked
from upstander_client.privacy.journal import Journal
from upstander_client.privacy.witness import Witness, witness_path
from upstander_client.site.erasures import ERASURES, Erasures
from upstander_client.site.folder import LOCK
from upstander_client.site.traces import leftovers, traces
from upstander_common.errors import UpstanderError
from upstander_common.formats.beside_backups import PLACES, kept_beside_backups
from upstander_common.formats.folders import LEDGER, PERSONAL, POLICY, SERVER, SITE, SiteSettings
from upstander_common.formats.transaction import Transaction, finish
from upstander_moderation.feedback import Feedback
from upstander_moderation.store.database import FEEDBACK
from upstander_moderation.store.marks import KEY

_WITNESS = witness_path(Path(LEDGER)).name


@dataclass(frozen=True)
class Restored:
    names: list[str]
    erasures: int | None
    """How many were made after the backup, and made again now. None if nothing says."""
    lost_personal: bool
    """The backup's personal model was fitted to someone who has been erased."""
    awaited: Path | None
    """The copy of the witness, if the site keeps one and it is not there."""


def restore_site(backup: Backup, folder: Path) -> Restored:
    """Only what `folder` lacks is put back, since all that survives is newer.

    Guarantee: the backup's witness is never believed. Unless a later one survives, the ledger is
    refused until it has been recovered. Nothing of a person who was erased is put back.
    """
    finish(folder)
    finish_queue(folder)
    lock = FileLock(folder / LOCK, 0)
    try:
        with unpacked(backup, folder) as (copy, change):
            _check(copy, folder)
            lock.acquire()
            restored = _put_back(backup, copy, change)
    except Timeout:
        raise UpstanderError(f"a client is using {folder}. Stop it first.") from None
    finally:
        lock.release()
    if finish_restoring(folder):
        restored.names.append("the queue")
    return restored


def _check(copy: Path, folder: Path) -> None:
    kept = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    foreign = {name for name in kept - {LOCK, PLACES} if not name.startswith("feedback")}
    foreign -= {path.name for path in copy.iterdir()}
    if SERVER in kept or (foreign and not kept & {SITE, POLICY, LEDGER, _WITNESS, ERASURES}):
        raise UpstanderError(f"{folder} is in use, and is not a site's folder. Give a new one.")
    own = Witness.beside(folder / LEDGER)
    other_name = SITE in kept and SiteSettings.of(folder).name != SiteSettings.of(copy).name
    if (own and own.key != _key(copy)) or (other_name and not own):
        raise UpstanderError(f"{folder} is another site's folder than the one in the backup.")


def _put_back(backup: Backup, copy: Path, change: Transaction) -> Restored:
    folder, then = change.folder, Erasures.of(copy)
    backup.find_lists(copy, folder)
    lists = [*folder.glob(ERASURES), *kept_beside_backups(copy, ERASURES)]
    erasures = reduce(Erasures.joined, [*map(Erasures.read, lists), then])
    since = erasures.in_queue_since(backup.about.time)
    erased_since = then.joined(since) != then.joined(then)

    awaited = _awaited(copy, folder)
    if not (awaited or _witnessed(copy, folder) or (folder / LEDGER).exists()):
        Witness(key=_key(copy), incomplete=True).save(change.replace(_WITNESS).with_name(LEDGER))
    if erased_since or any(path.parent == folder for path in lists) or (copy / ERASURES).exists():
        erasures.write(change.replace(ERASURES))
    (copy / PLACES).rename(change.replace(PLACES))
    _stage_queue(copy, since if erased_since else None, change)
    for path in leftovers(folder):
        change.remove(path.relative_to(folder))

    dropped = traces(copy) if erased_since else []
    left_out = {*dropped, _WITNESS, ERASURES, RESTORING}
    found = (path for path in copy.iterdir() if path.name not in left_out)
    missing = [path for path in found if not (folder / path.name).exists()]
    # Last comes what makes it a site's folder.
    for path in sorted(missing, key=lambda path: (path.name == SITE, path.name)):
        if path.name == LEDGER:
            change.remove(f"{LEDGER}-journal")
        path.rename(change.replace(path.name))
    return Restored(
        sorted(path.name for path in missing),
        len(erasures.receipts) - len(then.receipts) if lists else None,
        PERSONAL in dropped and not (folder / PERSONAL).exists(),
        awaited,
    )


def _stage_queue(copy: Path, erased: Erasures | None, change: Transaction) -> None:
    """A running `serve` may have made a new queue, so the old one is merged in and not moved."""
    queue = change.replace(RESTORING)
    queue.mkdir(mode=0o700)
    for path in (*copy.glob(FEEDBACK), *copy.glob(KEY)):
        path.rename(queue / path.name)
    if erased:
        Feedback(queue).erase(also=erased.covers)
        if erased.from_cases or erased.others:
            Feedback(queue).erase(also=erased.in_cases().covers, cases=True)
        for moved in copy.glob("feedback.moved*.sqlite"):
            moved.unlink()


def _key(copy: Path) -> str:
    return Journal(copy / LEDGER).entries[0].data.hex()


def _witness_copy(copy: Path, folder: Path) -> Path | None:
    named = SiteSettings.of(folder if (folder / SITE).exists() else copy).witness_copy
    return folder / named if named else None


def _witnessed(copy: Path, folder: Path) -> bool:
    return any(path and path.exists() for path in (folder / _WITNESS, _witness_copy(copy, folder)))


def _awaited(copy: Path, folder: Path) -> Path | None:
    """Its disk may only be unmounted. From format 2 on, no ledger opens without a witness."""
    if _witnessed(copy, folder) or Journal(copy / LEDGER).version == 1:
        return None
    return _witness_copy(copy, folder)
