"""Beside a run: its state goes to the log, `state.json`, the status page and the report."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.files import RUN_REPORT
from upstander_common.formats.folders import REPORT, ServerSettings
from upstander_server.lifecycle.checkpoint import Progress
from upstander_server.monitoring.history import History
from upstander_server.monitoring.lineage import ancestors
from upstander_server.monitoring.page import render
from upstander_server.monitoring.state import State, state_of
from upstander_server.monitoring.status import status_page
from upstander_server.rounds.activity import Activity
from upstander_server.rounds.notes import Notes, now
from upstander_server.transport.grid import HopelessError

log = logging.getLogger("upstander.server")

_LOOK_SECONDS = 0.5


@contextmanager
def monitoring(
    folder: Path, progress: Progress, connected: Callable[[], Mapping[str, datetime]] | None = None
) -> Iterator[Activity]:
    """With `connected`, there is a status page. It outlasts the run, to show how that ended."""
    notes = Notes.of(folder, progress.plan.resolved.run)
    if notes.started is None:
        begun = {"started": now(), "ancestors": ancestors(folder, progress.plan)}
        notes = notes.model_copy(update=begun)
    activity, over = Activity(notes, progress.joined.names), threading.Event()
    activity.round = progress.round
    _store(activity.notes, folder)
    follower = threading.Thread(target=_follow, args=(folder, activity, over), daemon=True)
    with ExitStack() as stack:
        if connected:
            address = ServerSettings.of(folder).status
            stack.enter_context(
                status_page(address, lambda: History.read(folder, activity.notes, connected()))
            )
        follower.start()
        try:
            yield activity
            activity.exit(None)
        except BaseException as error:
            activity.exit(_cause(error), isinstance(error, HopelessError))
            raise
        finally:
            over.set()
            follower.join()
            _close(folder, activity.notes)


def _follow(folder: Path, activity: Activity, over: threading.Event) -> None:
    """A wait is logged when it begins, and not again for each site that ends it."""
    stored, told = activity.notes, None
    while not over.wait(_LOOK_SECONDS):
        if (notes := activity.notes) != stored:
            _store(stored := notes, folder)
        wait = notes.wait and (notes.wait.purpose, notes.wait.round)
        if wait and wait != told:
            with suppress(OSError, UpstanderError):
                _tell(state_of(History.read(folder, notes)))
        told = wait


def _close(folder: Path, notes: Notes) -> None:
    """A report is written however the run ended. Failing to must not hide why it did."""
    _store(notes, folder)
    try:
        history = History.read(folder, notes)
        _store(history.notes, folder)
        _tell(state_of(history))
        page, version = render(history).encode(), versions.version_of(folder, notes.run)
        RUN_REPORT.offer(folder / REPORT, page)
        if version:
            notes.store(version.folder)
            RUN_REPORT.offer(version.folder / REPORT, page)
    except (OSError, UpstanderError) as error:
        log.warning("The report could not be written: %s", error)


def _store(notes: Notes, folder: Path) -> None:
    with suppress(OSError):  # A full disk is for the checkpoint to report.
        notes.store(folder)


def _tell(state: State) -> None:
    fields: dict[str, object] = {"state": state.name}
    if state.wait:
        fields |= {"waiting_for": state.wait.sites, "since": state.wait.since.isoformat()}
    level = logging.INFO if state.well else logging.WARNING
    log.log(level, "%s", state.text, extra={"fields": fields})


def _cause(error: BaseException) -> str:
    if isinstance(error, UpstanderError):
        return str(error)
    if isinstance(error, Exception):
        return "it had an unexpected error, which is in its log. Start it again to resume."
    return "it was told to. Start it again to resume from the last whole round."
