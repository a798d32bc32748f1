"""Putting a site's backup back, without forgetting what was spent or erased since."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from upstander_client.privacy.journal import Journal
from upstander_client.privacy.witness import Witness, copy_path, witness_path
from upstander_client.site.erasures import ERASURES, Erasures
from upstander_client.site.folder import LOCK
from upstander_client.site.traces import drop_exact_files
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import LEDGER, POLICY, SITE, SiteSettings
from upstander_moderation.feedback import Feedback


@dataclass(frozen=True)
class Restored:
    names: list[str]
    erasures_survived: bool
    awaited: Path | None
    """The copy of the witness, if the site keeps one and it is not there."""


def put_back(copy: Path, folder: Path) -> Restored:
    """Only what `folder` lacks is moved there from `copy`, since all that survives is newer.

    Guarantee: the backup's witness is never believed. Unless a later one survives, the ledger is
    refused until it has been recovered.
    """
    journal = Journal(copy / LEDGER)
    key = journal.entries[0].data.hex()
    kept = {path.name for path in folder.iterdir()} - {copy.parent.name, LOCK}
    if kept and not kept & {SITE, POLICY, LEDGER, witness_path(copy / LEDGER).name, ERASURES}:
        raise UpstanderError(f"{folder} is in use, and is not a site's folder. Give a new one.")
    try:
        lock = FileLock(folder / LOCK).acquire(0)
    except Timeout:
        raise UpstanderError(f"a client is using {folder}. Stop it first.") from None
    with lock:
        own = Witness.beside(folder / LEDGER)
        other_name = SITE in kept and SiteSettings.of(folder).name != SiteSettings.of(copy).name
        if (own and own.key != key) or (other_name and not own):
            raise UpstanderError(f"{folder} is another site's folder than the one in the backup.")
        erasures = Erasures.of(folder)
        if erased_since := ERASURES in kept and erasures != Erasures.of(copy):
            drop_exact_files(copy)
        witness_path(copy / LEDGER).unlink(missing_ok=True)
        # The settings come first, since they say where a copy of the witness is.
        paths = sorted(copy.iterdir(), key=lambda path: (path.name != SITE, path.name == LEDGER))
        missing, awaited = [path for path in paths if path.name not in kept], None
        for path in missing:
            if path.name == LEDGER and not Witness.beside(folder / LEDGER):
                # Its disk may only be unmounted. From format 2 on, no ledger opens without one.
                awaited = copy_path(folder / LEDGER) if journal.version > 1 else None
                if not awaited:
                    Witness(key=key, incomplete=True).save(folder / LEDGER)
            (folder / f"{path.name}-journal").unlink(missing_ok=True)
            path.rename(folder / path.name)
        if erased_since and any(path.match("feedback*.sqlite") for path in missing):
            Feedback(folder).erase(also=erasures.covers)
    return Restored([path.name for path in missing], ERASURES in kept, awaited)
