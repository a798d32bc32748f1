"""Fitting a site's personal model again, ahead of the transaction that will put it in use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock

from upstander_common.errors import UpstanderError
from upstander_common.formats.transaction import Transaction

if TYPE_CHECKING:
    from upstander_client.site.erasures import Erasures
    from upstander_detector.files.header import Columns


Source = tuple[Path, "Columns"]


@dataclass(frozen=True)
class Refit:
    stage: Callable[[Transaction], None] | None = None
    problem: str | None = None


def refit(
    folder: Path,
    model: Path,
    source: Source | None,
    lock: BaseFileLock | None = None,
    erasures: "Erasures | None" = None,
) -> Refit:
    """To the shared model in the folder `model`. A failure stops no erasure and no rollback."""
    if source is None:
        return Refit(problem="the site's file was not found.")
    try:
        from upstander.sites.opening import open_for_fitting
        from upstander.sites.personal import fitted

        with open_for_fitting(folder, *source, lock=lock, erasures=erasures) as site:
            return Refit(fitted(site, model))
    except (UpstanderError, ModuleNotFoundError) as error:
        return Refit(problem=str(error))
