"""Which model a site serves: its pin, and the model that waits for approval.

Guarantee: nothing that a site sends depends on anything here.
"""

from pathlib import Path
from typing import Literal

from filelock import FileLock

from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.folders import MODEL, VERSIONS
from upstander_common.formats.versions import Version
from upstander_common.plan import ResolvedPlan, RunName
from upstander_common.plan.layout import Vector
from upstander_common.settings import Settings

_CHOICE = Path(VERSIONS, "choice.toml")
_NOT_COMPARED = "it has not been compared with the model in use"


class Choice(Settings):
    format: Literal[1] = 1
    pinned: bool = False
    waiting: RunName | None = None
    reason: str = _NOT_COMPARED

    @property
    def notice(self) -> str | None:
        return self.waiting and f"Model {self.waiting} is waiting for approval: {self.reason}."

    @property
    def needs_comparing(self) -> bool:
        return self.waiting is not None and self.reason == _NOT_COMPARED


def choice(folder: Path) -> Choice:
    """A rollback that was made before there were pins counts as one."""
    if (folder / _CHOICE).exists():
        return Choice.read(folder / _CHOICE)
    used = versions.in_use(folder)
    later = [v for v in versions.versions(folder) if used and v.number > used.number]
    return Choice(pinned=any(version.record.promoted for version in later))


def receive(folder: Path, plan: ResolvedPlan, vector: Vector, recommended: bool) -> None:
    """A site's first model is put in use. A later one waits until it has been `judged`."""
    with _lock(folder):
        if versions.version_of(folder, plan.resolved.run):
            return
        if recommended and (folder / MODEL).exists():
            _write(folder, Choice(pinned=choice(folder).pinned, waiting=plan.resolved.run))
        versions.keep(folder, plan, vector, promote=False)


def judged(folder: Path, against: Version | None, objection: str | None) -> Choice:
    """Puts the waiting model in use, unless the site objects, has a pin, or has put another model
    in use than the one that it was compared with.
    """
    with _lock(folder):
        now = choice(folder)
        if not now.waiting or versions.in_use(folder) != against:
            return now
        reasons = ["this site has pinned the model in use"] * now.pinned
        if reasons := [*reasons, *filter(None, [objection])]:
            return _write(folder, now.model_copy(update={"reason": ", and ".join(reasons)}))
        versions.promote(folder, versions.find(folder, now.waiting))
        return _write(folder, Choice())


def approve(folder: Path) -> None:
    """It also lifts a pin."""
    with _lock(folder):
        versions.promote(folder, _waiting(folder))
        _write(folder, Choice())


def reject(folder: Path) -> None:
    with _lock(folder):
        _waiting(folder)
        _write(folder, Choice(pinned=choice(folder).pinned))


def pin(folder: Path, version: Version) -> None:
    with _lock(folder):
        versions.use(folder, version)
        waiting = choice(folder).waiting
        _write(folder, Choice(pinned=True, waiting=None if waiting == version.id else waiting))


def unpin(folder: Path) -> None:
    """The model in use stays. One that waited is compared with it again."""
    with _lock(folder):
        _write(folder, Choice(waiting=choice(folder).waiting))


def _waiting(folder: Path) -> Version:
    if not (run := choice(folder).waiting):
        raise UpstanderError(f"no model in {folder} is waiting for approval.")
    return versions.find(folder, run)


def _write(folder: Path, new: Choice) -> Choice:
    new.write(folder / _CHOICE)
    return new


def _lock(folder: Path) -> FileLock:
    (folder / VERSIONS).mkdir(exist_ok=True)
    return FileLock(folder / VERSIONS / "choice.lock")
