"""Opening a site with its moderators' decisions, which its client gets as plain rows."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import BaseFileLock

from upstander_client.privacy.ledger import Ledger
from upstander_client.site.corrections import any_of
from upstander_client.site.erasures import Erasures
from upstander_client.site.folder import Site
from upstander_common.formats.folders import SiteSettings
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Row
from upstander_moderation.store import Correction, Store


def open_for_run(
    folder: Path,
    data: Path | None,
    columns: Columns | None = None,
    lock: BaseFileLock | None = None,
) -> Site:
    """Guarantee: no decision is in it that a model fitted at this site had a part in."""
    decisions = _rows(folder, lambda: Store(folder).for_training(SiteSettings.of(folder).labels))
    return Site(folder, data, columns, lock=lock, decisions=decisions)


def open_for_fitting(
    folder: Path,
    data: Path | None,
    columns: Columns | None = None,
    lock: BaseFileLock | None = None,
    opener: Callable[[Path], Ledger] = Ledger,
    erasures: Erasures | None = None,
) -> Site:
    """With every decision. No client will answer for a site that was opened in this way."""
    decisions = _rows(folder, lambda: Store(folder), erasures)
    return Site(
        folder,
        data,
        columns,
        opener=opener,
        lock=lock,
        decisions=decisions,
        sends=False,
        erasures=erasures,
    )


def _rows(
    folder: Path, stored: Callable[[], Iterable[Correction]], erasures: Erasures | None = None
) -> Iterator[Row]:
    """Nothing is read until the site holds its lock, so no erasure can come in between."""
    erased = (erasures or Erasures.of(folder)).covers
    for found in stored():
        if not erased(found.text, [found.writer, found.author]):
            yield Row(0, found.text, any_of(found.labels), found.author, account=found.writer)
