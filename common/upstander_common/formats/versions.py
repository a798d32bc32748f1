"""Every model that a folder has received, in `models/`. `model/` is a copy of the one in use."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import MODEL, PLAN, VERSIONS
from upstander_common.formats.model_folder import DELETED, WEIGHTS, load_model, save_model
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import Transaction, finish, transaction
from upstander_common.plan import ResolvedPlan, RunName
from upstander_common.plan.layout import Vector

_RECORD = "version.toml"
_SHORTEST_ID = 6


class Record(Stored):
    FORMAT = Format.VERSION
    run: RunName
    time: str
    promoted: bool
    temperature: float = 1.0
    """What the heads were divided by. Only the server knows it."""


@dataclass(frozen=True)
class Version:
    number: int
    folder: Path
    record: Record

    @property
    def id(self) -> str:
        """Its run's name, which is the same everywhere. `number` is only this folder's count."""
        return self.record.run

    @property
    def name(self) -> Path:
        return Path(VERSIONS, self.folder.name)

    @property
    def deleted(self) -> bool:
        return (self.folder / DELETED).exists()


def versions(folder: Path) -> list[Version]:
    finish(folder)
    found = (path for path in (folder / VERSIONS).glob("*") if path.name.isdecimal())
    listed = (Version(int(path.name), path, Record.read(path / _RECORD)) for path in found)
    return sorted(listed, key=lambda version: version.number)


def version_of(folder: Path, run: str) -> Version | None:
    return next((version for version in versions(folder) if version.record.run == run), None)


def in_use(folder: Path) -> Version | None:
    finish(folder)
    if not (folder / MODEL / PLAN).is_file():
        return None
    return version_of(folder, ResolvedPlan.read(folder / MODEL / PLAN).resolved.run)


def keep(
    folder: Path, plan: ResolvedPlan, vector: Vector, promote: bool, temperature: float = 1.0
) -> Version:
    """A model that is already kept changes nothing, so receiving it again undoes no rollback."""
    with transaction(folder) as change:
        known = version_of(folder, plan.resolved.run)
        return known or add(change, plan, vector, promote, temperature)


def add(
    change: Transaction, plan: ResolvedPlan, vector: Vector, promote: bool, temperature: float = 1.0
) -> Version:
    number = max((version.number for version in versions(change.folder)), default=0) + 1
    now = datetime.now(UTC).isoformat(timespec="seconds")
    record = Record(run=plan.resolved.run, time=now, promoted=promote, temperature=temperature)
    save_model(staged := change.replace(name := Path(VERSIONS, f"{number:04}")), plan, vector)
    record.write(staged / _RECORD)
    if promote:
        save_model(change.replace(MODEL), plan, vector)
    return Version(number, change.folder / name, record)


def find(folder: Path, name: str) -> Version:
    """By its id, the start of its id, or its number in this folder."""
    known, name = versions(folder), name.strip().lower()
    if len(name) < _SHORTEST_ID:
        found = [v for v in known if str(v.number) == name.lstrip("0")]
    else:
        found = [v for v in known if v.id.startswith(name)]
    if len(found) != 1:
        problem = "several models that begin" if found else "no model"
        raise UpstanderError(f"{folder} has {problem} {name:.40}. upstander models lists them.")
    return found[0]


def use(change: Transaction, version: Version) -> None:
    save_model(change.replace(MODEL), *load_model(version.folder))


def promote(change: Transaction, version: Version) -> None:
    use(change, version)
    promoted = version.record.model_copy(update={"promoted": True})
    promoted.write(change.replace(version.name / _RECORD))


def previous(folder: Path) -> Version:
    """The last promoted model before the one in use."""
    current = in_use(folder)
    earlier = [v for v in versions(folder) if current and v.number < current.number]
    if not (promoted := [v for v in earlier if v.record.promoted and not v.deleted]):
        raise UpstanderError(f"{folder} has no earlier model to roll back to.")
    return promoted[-1]


def roll_back(folder: Path) -> None:
    with transaction(folder) as change:
        use(change, previous(folder))


def delete(change: Transaction, version: Version) -> None:
    """The weights go. The record stays, so that the model is not taken again as a new one, and so
    that the server still knows who trained it.
    """
    change.replace(version.name / DELETED).touch()
    change.remove(version.name / WEIGHTS)
