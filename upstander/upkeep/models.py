"""Looking after a folder's models, at a site or at the server."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import ABANDONED, MODEL, PERSONAL, PLAN, SERVER
from upstander_common.formats.transaction import transaction
from upstander_common.formats.versions import Version
from upstander_common.plan import ResolvedPlan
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
        # A personal model holds a copy of the shared one that it was fitted to.
        own = folder / PERSONAL
        if kind_of(own) == "personal" and Personal.read(own).about.shared_run in {
            v.id for v in doomed
        }:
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


def catch_up(folder: Path) -> None:
    """After a site's choice: compare a waiting model with the one now in use, and fit the personal
    model to that. What cannot be done now is left to the client, at the end of its next run.
    """
    has_personal = kind_of(folder / PERSONAL) == "personal"

    def stale() -> bool:
        return has_personal and in_place_of(folder / MODEL) != folder / PERSONAL

    if not (stale() or choice.choice(folder).needs_comparing):
        return

    from upstander_client.site.folder import Site
    from upstander_client.site.rows import last_source

    try:
        if not (source := last_source(folder)) or not find_spec("torch"):
            raise UpstanderError("it needs the site's messages, and the full installation.")

        from upstander.sites.personal import refresh
        from upstander_detector.local.comparison import judge_new_model

        with Site(folder, *source) as site:
            judge_new_model(site)
            if stale():
                refresh(site)
    except UpstanderError as error:
        _log.warning("Your choice holds, but no model was compared or fitted again: %s", error)
