"""Fitting a site's personal model again, ahead of the transaction that will put it in use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import PERSONAL
from upstander_common.formats.transaction import Transaction
from upstander_detector.model.personal_folder import ABOUT, About

if TYPE_CHECKING:
    from upstander_client.site.erasures import Erasures
    from upstander_detector.files.header import Columns


Source = tuple[Path, "Columns"]

_LOST = "the site's file was not found."


@dataclass(frozen=True)
class Refit:
    stage: Callable[[Transaction], None] | None = None
    """It writes the personal model, if any, and the site's error rates."""
    personal: bool = False
    problem: str | None = None


def refit(
    folder: Path,
    model: Path,
    source: Source | None,
    lock: BaseFileLock | None = None,
    erasures: "Erasures | None" = None,
    personal: bool = True,
    keeping: bool = False,
) -> Refit:
    """To the shared model in the folder `model`. A failure stops no erasure and no rollback."""
    from upstander.sites.opening import open_for_fitting
    from upstander.sites.personal import fitted

    try:
        lost = personal and source is None and _needs_a_file(folder / PERSONAL)
        data, columns = source or (None, None)
        with open_for_fitting(folder, data, columns, lock, erasures=erasures) as site:
            fitting = personal and not lost
            if erasures and not fitting:
                return Refit(problem=_LOST)
            found = fitted(site, model, personal=fitting, keeping=keeping, erasures=erasures)
    except (UpstanderError, ModuleNotFoundError) as error:
        return Refit(problem=str(error))
    return Refit(found, found.personal is not None, _LOST if lost else None)


def _needs_a_file(personal: Path) -> bool:
    """Whether it learnt from more than the moderators' decisions."""
    about = About.read(personal / ABOUT)
    return about.rows > about.decisions
