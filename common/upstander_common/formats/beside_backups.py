"""Short lists that a restore must not forget, kept up to date beside a folder's backups."""

import logging
from pathlib import Path

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored

PLACES = "backups.json"

_log = logging.getLogger("upstander.backup")


class Places(Stored):
    FORMAT = Format.BACKUP_PLACES
    places: tuple[str, ...] = ()
    """The folders that hold the lists. The last backup's is last."""


def places(folder: Path) -> list[Path]:
    return [*map(Path, Places.read(folder / PLACES).places)] if (folder / PLACES).exists() else []


def with_places(*known: Path) -> Places:
    """Those that are still there. A place that is given twice counts as the later."""
    latest_first = dict.fromkeys(str(place) for place in reversed(known) if place.is_dir())
    return Places(places=tuple(reversed(latest_first)))


def kept_beside_backups(folder: Path, name: str) -> list[Path]:
    return [place / name for place in places(folder) if (place / name).is_file()]


def keep_beside_backup(folder: Path, name: str, data: bytes) -> str | None:
    """It never fails, since a backup's disk may be away. It warns, and returns the warning."""
    try:
        known = places(folder)
        for place in known:
            if place == known[-1] or place.is_dir():
                write_atomically(place / name, data, 0o600)
    except (OSError, UpstanderError) as error:
        problem = f"The lists beside the last backup are out of date ({error}). Take a new backup."
        _log.warning("%s", problem)
        return problem
    return None
