"""Choosing which model a site serves, with the personal model and error rates that go with it."""

import logging
from collections.abc import Callable
from pathlib import Path

from upstander.upkeep.refitting import Refit, Source, refit
from upstander_common.errors import UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import MODEL, PERSONAL
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.transaction import Transaction, transaction
from upstander_common.formats.versions import Version
from upstander_detector.evaluation.calibration import is_calibrated
from upstander_detector.load import kind_of
from upstander_detector.model.personal_folder import Personal, in_place_of

_log = logging.getLogger("upstander.models")


def pin(folder: Path, version: Version) -> None:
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
