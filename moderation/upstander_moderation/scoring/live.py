"""The model that is in a folder now."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import watchfiles

from upstander_common.errors import UpstanderError
from upstander_common.formats.choice import choice
from upstander_common.formats.folders import MODEL
from upstander_detector.evaluation.calibration import calibration_path
from upstander_detector.model.personal_folder import in_place_of
from upstander_moderation.metrics import Metrics
from upstander_moderation.scoring.model import Model, files_of
from upstander_moderation.scoring.recent import Recent
from upstander_moderation.scoring.worker import Refitted

_QUIET_MILLISECONDS = 200
_TICK_MILLISECONDS = 1_000
_RETRY_SECONDS = 60

_log = logging.getLogger("upstander.serve")


class LiveModel:
    """Guarantee: one version answers the whole of a request, and stays until it has.

    A version that cannot be loaded leaves the last one in service, and sets `stale`. Unless
    `shared` is set, a site's personal model answers in place of the one that it was fitted to.
    """

    def __init__(
        self, folder: Path, metrics: Metrics, shared: bool = False, public: Path | None = None
    ) -> None:
        self._folder, self._metrics, self._public = folder, metrics, public
        self._shared = shared
        self._tried = self._stamp()
        self._offered: tuple[object, Refitted | None] = None, None
        self._tried_refit: Refitted | None = None
        self.recent = Recent()
        self.model = self._load(None)
        self._announce()
        self.stale = False
        self._retry_at = 0.0
        self._lock = threading.Lock()
        self._users = Counter({self.model: 0})
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @contextmanager
    def use(self) -> Iterator[Model]:
        with self._lock:
            model = self.model
            self._users[model] += 1
        try:
            yield model
        finally:
            with self._lock:
                self._users[model] -= 1

    @property
    def version(self) -> object:
        """Changes when the folder's model or calibration does, and not with a refit."""
        return self._tried

    @property
    def fixed(self) -> str | None:
        """Why this model is not to learn from decisions."""
        if self._shared:
            return "With --shared, the model does not learn from decisions."
        return "An export does not learn from decisions." if self.model.kind == "export" else None

    @property
    def behind(self) -> bool:
        """Whether what was offered has yet to be taken up."""
        return self._refit_of(self._tried) is not self._tried_refit

    def offer(self, version: object, refitted: Refitted | None) -> None:
        """It soon answers in place of that version of the model. None takes the last one back."""
        self._offered = version, refitted

    def notice(self) -> str | None:
        """That a new model waits for the site's approval, and why."""
        try:
            return choice(self._folder.parent).notice if self._folder.name == MODEL else None
        except UpstanderError as error:
            return str(error)

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        for model in self._users:
            model.close()

    def _watch(self) -> None:
        """Wakes once files have stopped changing, and every second to look after the processes."""
        # Folders are replaced whole, so it is their parents that are watched.
        places = {self._folder.absolute().parent, calibration_path(self._folder).parent}
        places = {place for place in (*places, self._folder) if place.is_dir()}
        for _ in watchfiles.watch(
            *places,
            watch_filter=None,
            step=_QUIET_MILLISECONDS,
            stop_event=self._closing,
            rust_timeout=_TICK_MILLISECONDS,
            yield_on_timeout=True,
            recursive=False,
        ):
            self._retire()
            now = self._stamp()
            broken = (self.stale or not self.model.alive) and time.monotonic() >= self._retry_at
            if now != self._tried or broken or self.behind:
                self._reload(now)

    def _refit_of(self, stamp: object) -> Refitted | None:
        version, refitted = self._offered
        return refitted if version == stamp else None

    def _load(self, refitted: Refitted | None) -> Model:
        return Model(self._answering(), self._metrics, self._public, refitted)

    def _answering(self) -> Path:
        return self._folder if self._shared else in_place_of(self._folder)

    def _reload(self, stamp: object) -> None:
        refitted = self._refit_of(stamp)
        try:
            model = self._load(refitted)
        except (UpstanderError, OSError) as error:
            _log.warning("Kept %s, since the new model cannot be used: %s", self.model.name, error)
            self._metrics.reloads.labels("failed").inc()
            self._tried, self._tried_refit, self.stale = stamp, refitted, True
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return
        if self._stamp() != stamp:
            model.close()  # Its two processes may have read different files.
            return
        with self._lock:
            self.model, self._users[model] = model, 0
        self._tried, self.stale, self._retry_at = stamp, False, 0.0
        self._tried_refit = refitted
        if refitted:
            _log.info("Decisions that the model has learnt from: %s.", f"{model.learnt_from:,}")
        else:
            self._metrics.reloads.labels("loaded").inc()
            self._announce()

    def _announce(self) -> None:
        model, path = self.model, calibration_path(self.model.folder)
        _log.info(
            "Loaded %s from %s, with %s: review from a harm of %.3g, and flag from %.3g.",
            model.name,
            model.folder,
            "this site's calibration" if model.calibrated else "no calibration of this site's",
            model.calibration.review,
            model.calibration.flag,
        )
        if path.exists() and not model.calibrated:
            _log.warning("%s is not this model's. Run upstander calibrate again.", path)

    def _retire(self) -> None:
        with self._lock:
            idle = [m for m, users in self._users.items() if m is not self.model and not users]
            for model in idle:
                del self._users[model]
        for model in idle:
            model.close()

    def _stamp(self) -> object:
        # A file can go between the listing and the look at it.
        with suppress(OSError, UpstanderError):
            folders = (self._folder, self._answering())
            found = [(path, path.stat()) for folder in folders for path in files_of(folder)]
            return [(path, s.st_ino, s.st_size, s.st_ctime_ns) for path, s in found]
        return None
