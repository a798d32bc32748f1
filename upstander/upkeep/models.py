"""Looking after a folder's models, at a site or at the server."""

from collections.abc import Sequence
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import ABANDONED, PERSONAL, PLAN, SERVER
from upstander_common.formats.transaction import transaction
from upstander_common.formats.versions import Version
from upstander_common.plan import ResolvedPlan


def delete(folder: Path, doomed: Sequence[Version]) -> None:
    needed = _needed(folder)
    for version in doomed:
        if reason := needed.get(version.id):
            raise UpstanderError(f"model {version.id} {reason}. Nothing was deleted.")
    with transaction(folder) as change:
        for version in doomed:
            versions.delete(change, version)
        # A personal model holds a copy of the shared one that it starts from.
        if _personal_base(folder) in {v.id for v in doomed}:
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
    else:
        from upstander.upkeep.choosing import pin

        pin(folder, version)


def _personal_base(folder: Path) -> str | None:
    """The server has no personal model, and its image lacks the packages that read one."""
    if not (folder / PERSONAL).exists():
        return None
    from upstander_detector.load import kind_of
    from upstander_detector.model.personal_folder import Personal

    own = folder / PERSONAL
    return Personal.read(own).about.base_run if kind_of(own) else None
