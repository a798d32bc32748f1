"""The queue's share of an erasure or a restore.

The queue is a database, and so cannot be part of a folder's transaction. The transaction leaves a
note of what the queue must do, and whoever next opens the queue does it. Twice does no harm.
"""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from upstander_client.site.erasures import ERASURES, Erasures
from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import finish, transaction
from upstander_moderation.feedback import Feedback

ERASING, RESTORING = ".erasing.json", ".restoring"


class Erasing(Stored):
    """It stays until its receipt has been printed, and holds no name and no text."""

    FORMAT = Format.ERASING
    asked: Erasures
    """What the operator gave, by which the same command is known again."""
    request: Erasures
    other_folders: tuple[str, ...]
    source: str | None
    cases: bool
    receipt: dict[str, Any]
    done: bool = False

    @classmethod
    def of(cls, folder: Path) -> "Erasing | None":
        finish(folder)
        return cls.read(folder / ERASING) if (folder / ERASING).exists() else None


def finish_queue(folder: Path) -> None:
    finish_restoring(folder)
    if not (erasing := Erasing.of(folder)) or erasing.done:
        return
    problem = Erasures.of(folder).copy_beside_backup(folder)
    for place in (folder, *map(Path, erasing.other_folders)):
        Feedback(place).erase(
            also=erasing.request.covers, source=erasing.source, cases=erasing.cases
        )
    receipt = erasing.receipt | {"to_do": [*erasing.receipt["to_do"], *filter(None, [problem])]}
    with transaction(folder) as change:
        if Erasing.of(folder) == erasing:
            done = erasing.model_copy(update={"done": True, "receipt": receipt})
            done.write(change.replace(ERASING))


def finish_restoring(folder: Path) -> bool:
    """Returns whether the queue lacked what the backup held."""
    finish(folder)
    if not (folder / RESTORING).exists():
        return False
    with transaction(folder) as change:
        change.remove(RESTORING)
        return (folder / RESTORING).exists() and Feedback(folder).restore_from(folder / RESTORING)


def try_to_finish_queue(folder: Path) -> None:
    """For a command that has other work to do, and can do it in any case."""
    try:
        finish_queue(folder)
    except (UpstanderError, OSError) as error:
        log = logging.getLogger("upstander.erase")
        log.warning("An erasure or a restore in %s is still unfinished: %s", folder, error)


def note_erased_from_queue(folder: Path, marks: set[str]) -> None:
    """So that a restore does not bring their messages back."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    with transaction(folder) as change:
        erasures = Erasures.of(folder).erased_from_queue(marks, now)
        erasures.write(change.replace(ERASURES))
    erasures.copy_beside_backup(folder)
