"""Which model a site serves: its pin, and the model that waits for approval.

Guarantee: nothing that a site sends depends on anything here.
"""

from collections.abc import Callable
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.folders import VERSIONS
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import Transaction, finish, transaction
from upstander_common.formats.versions import Version
from upstander_common.plan import ResolvedPlan, RunName
from upstander_common.plan.layout import Vector

_CHOICE = Path(VERSIONS, "choice.toml")
_NOT_COMPARED = "it has not been compared with the model in use"


class Choice(Stored):
    FORMAT = Format.CHOICE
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
    finish(folder)
    if (folder / _CHOICE).exists():
        return Choice.read(folder / _CHOICE)
    used = versions.in_use(folder)
    later = [v for v in versions.versions(folder) if used and v.number > used.number]
    return Choice(pinned=any(version.record.promoted for version in later))


def receive(folder: Path, plan: ResolvedPlan, vector: Vector, recommended: bool) -> None:
    """A model waits until it has been `judged`. One that the server rejected is only kept."""
    with transaction(folder) as change:
        if versions.version_of(folder, plan.resolved.run):
            return
        versions.add(change, plan, vector, promote=False)
        if recommended:
            _write(change, Choice(pinned=choice(folder).pinned, waiting=plan.resolved.run))


def judged(
    folder: Path,
    against: Version | None,
    objection: str | None,
    also: Callable[[Transaction], None] | None = None,
) -> Choice:
    """Puts the waiting model in use, unless the site objects, has a pin, or has put another model
    in use than the one that it was compared with. `also` stages what goes live with it.
    """
    with transaction(folder) as change:
        now = choice(folder)
        if not now.waiting or versions.in_use(folder) != against:
            return now
        reasons = ["this site has pinned the model in use"] * now.pinned
        if reasons := [*reasons, *filter(None, [objection])]:
            return _write(change, now.model_copy(update={"reason": ", and ".join(reasons)}))
        versions.promote(change, versions.find(folder, now.waiting))
        if also:
            also(change)
        return _write(change, Choice())


def approve(change: Transaction) -> None:
    """It also lifts a pin."""
    versions.promote(change, waiting(change.folder))
    _write(change, Choice())


def reject(change: Transaction) -> None:
    waiting(change.folder)
    _write(change, Choice(pinned=choice(change.folder).pinned))


def pin(change: Transaction, version: Version) -> None:
    versions.use(change, version)
    run = choice(change.folder).waiting
    _write(change, Choice(pinned=True, waiting=None if run == version.id else run))


def unpin(change: Transaction) -> None:
    """The model in use stays. One that waited is compared with it again."""
    _write(change, Choice(waiting=choice(change.folder).waiting))


def waiting(folder: Path) -> Version:
    if not (run := choice(folder).waiting):
        raise UpstanderError(f"no model in {folder} is waiting for approval.")
    return versions.find(folder, run)


def _write(change: Transaction, new: Choice) -> Choice:
    new.write(change.replace(_CHOICE))
    return new
