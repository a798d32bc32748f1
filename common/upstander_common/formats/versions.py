"""Every model that a folder has received, in `models/`. `model/` is a copy of the one in use."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import MODEL, PLAN, VERSIONS
from upstander_common.formats.model_folder import DELETED, WEIGHTS, load_model, save_model
from upstander_common.plan import ResolvedPlan, RunName
from upstander_common.plan.layout import Vector
from upstander_common.settings import Settings

_RECORD = "version.toml"
_SHORTEST_ID = 6


class Record(Settings):
    format: Literal[1] = 1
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
    def deleted(self) -> bool:
        return (self.folder / DELETED).exists()


def versions(folder: Path) -> list[Version]:
    found = (path for path in (folder / VERSIONS).glob("*") if path.name.isdecimal())
    listed = (Version(int(path.name), path, Record.read(path / _RECORD)) for path in found)
    return sorted(listed, key=lambda version: version.number)


def version_of(folder: Path, run: str) -> Version | None:
    return next((version for version in versions(folder) if version.record.run == run), None)


def in_use(folder: Path) -> Version | None:
    if not (folder / MODEL / PLAN).is_file():
        return None
    return version_of(folder, ResolvedPlan.read(folder / MODEL / PLAN).resolved.run)


def keep(
    folder: Path, plan: ResolvedPlan, vector: Vector, promote: bool, temperature: float = 1.0
) -> Version:
    """A model that is already kept changes nothing, so receiving it again undoes no rollback."""
    if known := version_of(folder, plan.resolved.run):
        return known
    number = max((version.number for version in versions(folder)), default=0) + 1
    partial = folder / VERSIONS / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.parent.mkdir(exist_ok=True)
    save_model(partial, plan, vector)
    promote = promote or not (folder / MODEL).exists()
    now = datetime.now(UTC).isoformat(timespec="seconds")
    record = Record(run=plan.resolved.run, time=now, promoted=promote, temperature=temperature)
    record.write(partial / _RECORD)
    if promote:
        save_model(folder / MODEL, plan, vector)
    return Version(number, partial.rename(folder / VERSIONS / f"{number:04}"), record)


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


def use(folder: Path, version: Version) -> None:
    save_model(folder / MODEL, *load_model(version.folder))


def promote(folder: Path, version: Version) -> None:
    use(folder, version)
    version.record.model_copy(update={"promoted": True}).write(version.folder / _RECORD)


def previous(folder: Path) -> Version:
    """The last promoted model before the one in use."""
    current = in_use(folder)
    earlier = [v for v in versions(folder) if current and v.number < current.number]
    if not (promoted := [v for v in earlier if v.record.promoted and not v.deleted]):
        raise UpstanderError(f"{folder} has no earlier model to roll back to.")
    return promoted[-1]


def roll_back(folder: Path) -> None:
    use(folder, previous(folder))


def delete(version: Version) -> None:
    """The weights go. The record stays, so that the model is not taken again as a new one, and so
    that the server still knows who trained it.
    """
    (version.folder / DELETED).touch()
    (version.folder / WEIGHTS).unlink(missing_ok=True)
