"""Looking after a folder's models, at a site or at the server."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from upstander.upkeep.refitting import Refit, Source, refit
from upstander_common.errors import UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import ABANDONED, MODEL, PERSONAL, PLAN, SERVER
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.transaction import Transaction, transaction
from upstander_common.formats.versions import Version
from upstander_common.plan import ResolvedPlan
from upstander_detector.evaluation.calibration import is_calibrated
from upstander_detector.load import kind_of
from upstander_detector.model.personal_folder import Personal, in_place_of

_log = logging.getLogger("upstander.models")


def delete(folder: Path, doomed: Sequence[Version]) -> None:
    needed = _needed(folder)
    for version in doomed:
        if reason := needed.get(version.id):
            raise UpstanderError(f"model {version.id} {reason}. Nothing was deleted.")
    with transaction(folder) as change:
        for version in doomed:
            versions.delete(change, version)
        # A personal model holds a copy of the shared one that it starts from.
        own = folder / PERSONAL
        if kind_of(own) and Personal.read(own).about.base_run in {v.id for v in doomed}:
            change.remove(PERSONAL)


def delete_old(folder: Path) -> None:
    """The checkpoints of runs that were given up hold weights too."""
    used, needed = versions.in_use(folder), _needed(folder)
    earlier = [v for v in versions.versions(folder) if used and v.number < used.number]
    delete(folder, [version for version in earlier if version.id not in needed])
    for path in (folder / ABANDONED).glob("*/checkpoint*"):
        path.unlink()


def _needed(folder: Path) -> dict[str | None, str]:
    needed: dict[str | None, str] = {}
    if (folder / SERVER).is_file():
        run = ResolvedPlan.read(folder / PLAN).resolved
        needed[run.run] = "is the last run's, which sites may still be waiting for"
        if not versions.version_of(folder, run.run):
            needed[run.parent] = "is what the next run starts from"
    else:
        needed[choice.choice(folder).waiting] = "is waiting for approval. Give --reject first"
    used = versions.in_use(folder)
    return needed | ({used.id: "is in use"} if used else {})


def use(folder: Path, version: Version) -> None:
    """A site also pins it."""
    if (folder / SERVER).is_file():
        with transaction(folder) as change:
            versions.use(change, version)
        return
    _put_in_use(folder, version, lambda change: choice.pin(change, version))
    _judge_waiting(folder)


def approve(folder: Path) -> None:
    _put_in_use(folder, choice.waiting(folder), choice.approve, keeping=True)


def reject(folder: Path) -> None:
    with transaction(folder) as change:
        choice.reject(change)


def unpin(folder: Path) -> None:
    with transaction(folder) as change:
        choice.unpin(change)
    _judge_waiting(folder)


def _put_in_use(
    folder: Path, version: Version, how: Callable[[Transaction], None], keeping: bool = False
) -> None:
    """Guarantee: the site's personal model and error rates go live with `version`."""
    own, fitted = folder / PERSONAL, Refit()
    stale = bool(kind_of(own)) and Personal.read(own).about.shared_run != version.id
    if stale or (is_calibrated(in_place_of(folder / MODEL)) and version != versions.in_use(folder)):
        load_model(version.folder)
        fitted = _refit(folder, version.folder, _last_source(folder), stale, keeping)
    with transaction(folder) as change:
        how(change)
        if fitted.stage:
            fitted.stage(change)


def fit_personal(folder: Path, source: Source) -> None:
    if stage := _refit(folder, folder / MODEL, source).stage:
        with transaction(folder) as change:
            stage(change)


def _judge_waiting(folder: Path) -> None:
    """What cannot be done now is left to the client, at the end of its next run."""
    if not choice.choice(folder).needs_comparing:
        return
    from upstander.sites.opening import open_for_fitting
    from upstander.sites.personal import review

    try:
        with open_for_fitting(folder, *_last_source(folder) or (None, None)) as site:
            review(site)
    except (UpstanderError, ModuleNotFoundError) as error:
        _log.warning("Your choice holds, but the waiting model was not compared: %s", error)


def _refit(
    folder: Path, model: Path, source: Source | None, personal: bool = True, keeping: bool = False
) -> Refit:
    if (fitted := refit(folder, model, source, personal=personal, keeping=keeping)).problem:
        _log.warning(
            "The next run fits the personal model again. It failed now: %s", fitted.problem
        )
    return fitted


def _last_source(folder: Path) -> Source | None:
    from upstander_client.site.rows import source_of
    from upstander_detector.files.header import Columns

    return source_of(folder, None, Columns())
