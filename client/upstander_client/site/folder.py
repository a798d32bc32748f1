"""A site's folder and data, open for one client."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from filelock import AcquireReturnProxy, BaseFileLock, FileLock, Timeout

from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.site.corrections import any_of, corrected
from upstander_client.site.erasures import Erasures
from upstander_client.site.rows import SiteRows, remember_source
from upstander_client.site.traces import CACHE
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import (
    FEATURES,
    LEDGER,
    POLICY,
    Credentials,
    SiteSettings,
)
from upstander_common.unit import message_unit
from upstander_detector.files.clean import clean
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Row

if TYPE_CHECKING:
    from upstander_client.training.cache import FeatureCache

LOCK = "client.lock"
_SLOW_ROWS = 1000


def lock_of(folder: Path, wait: bool = False) -> "AcquireReturnProxy[BaseFileLock]":
    """Whoever holds it is the only one to write the ledger, the cache or the personal model."""
    SiteSettings.of(folder)
    lock: BaseFileLock = FileLock(folder / LOCK, thread_local=False)
    try:
        return lock.acquire(-1 if wait else 0)
    except Timeout:
        raise UpstanderError(
            f"another client is using {folder}. Stop it first: it resumes where it left off."
        ) from None


class Site:
    """Holds the folder's lock until it is closed, so two clients can never both spend."""

    def __init__(
        self,
        folder: Path,
        data: Path | None,
        columns: Columns | None = None,
        cache: Path | None = None,
        opener: Callable[[Path], Ledger] = Ledger,
        lock: BaseFileLock | None = None,
        decisions: Iterable[Row] = (),
        sends: bool = True,
        erasures: Erasures | None = None,
    ) -> None:
        """`lock` is for a caller that holds the folder's already. `decisions` are the moderators',
        newest first. `sends` is false if any of them may not enter a run. `erasures` stand in for
        the stored ones while an erasure is being prepared.
        """
        self.sends = sends
        self.folder, self.settings = folder, SiteSettings.of(folder)
        self.cache, self._shares_cache = (cache or folder / CACHE) / FEATURES, cache is not None
        self.policy = Policy.read(folder / POLICY)
        self.credentials = Credentials.read(folder)
        self.log = logging.getLogger(f"upstander.{self.settings.name}")
        self.recipient = self.settings.target
        self._by_author = self.policy.unit == "author" and not self.policy.public
        self._tenths_encoded = 0
        self._lock = (lock.acquire() if lock else lock_of(folder)).lock
        try:
            self.ledger = opener(folder / LEDGER)
            self._check_unit()
            self.rows = SiteRows(folder, self.ledger, self.settings.labels, self._by_author)
            rows = self.rows.read(data, columns, erasures=erasures) if data else []
            for problem in self.rows.problems * sends:
                self.log.warning("%s: %s", data, problem)
            decided = self._usable(decisions)
            self.corrected = {message_unit(row.text) for row in decided}
            self.data = clean(corrected(rows, decided, self._by_author), self._by_author)
            if opener is Ledger:
                if data:
                    remember_source(folder, data, columns or Columns())
                if self.settings.witness_copy:
                    self.ledger.witness.save(folder / LEDGER)
        except BaseException:
            self.close()
            raise

    @property
    def units(self) -> set[str]:
        """A message with conflicting labels is booked though unused. Otherwise one added label
        could change how much budget another row has left.
        """
        return {example.unit for example in self.data.examples + self.data.conflicting}

    @cached_property
    def features(self) -> "FeatureCache":
        from upstander_client.training.cache import FeatureCache

        return FeatureCache(self.cache, self.settings.cache_gigabytes)

    def tidy_cache(self) -> None:
        """For when the site's work is done: what none of it needed was of rows that have gone."""
        if self.cache.exists() and not self._shares_cache:
            self.features.drop_unused()

    def _usable(self, decisions: Iterable[Row]) -> list[Row]:
        stored, known = list(decisions), set(self.settings.labels)
        usable = [
            replace(
                row, label=any_of(row.labels & known), author=self.ledger.account_of(row.author)
            )
            for row in stored
            if row.labels & known and (row.author or not self._by_author)
        ]
        if self.policy.public:
            # What a public site reports is exact, and nobody declared a moderator's queue public.
            usable, reason = [], "this site is public, and they may not be"
        else:
            reason = "they lack an author, or have a label that this site lacks"
        if usable and self.sends:
            self.log.info("Corrections from moderators: %s.", f"{len(usable):,}")
        if (unused := len(stored) - len(usable)) and self.sends:
            self.log.warning("%s corrections are not used: %s.", f"{unused:,}", reason)
        for row in usable:
            self.rows.note_authors(row)
        return usable

    def _check_unit(self) -> None:
        for run in self.ledger.runs.values():
            if run.unit != self.policy.unit:
                raise UpstanderError(
                    f'{self.folder / POLICY} says unit = "{self.policy.unit}", but the ledger has '
                    f"booked by {run.unit}, and one budget cannot be turned into the other."
                )

    def encoded(self, share: float) -> None:
        """Encoding a large file takes minutes, so the operator hears of every tenth."""
        if int(10 * share) > self._tenths_encoded and len(self.data.examples) >= _SLOW_ROWS:
            self._tenths_encoded = int(10 * share)
            self.log.info("Encoded %d%% of the messages.", 100 * share)

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
