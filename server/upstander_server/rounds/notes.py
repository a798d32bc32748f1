"""`state.json`: what befell a run that its checkpoint and its rounds do not say.

Training never reads it, and a folder without it still gives a report.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from upstander_common.disk import write_atomically
from upstander_common.errors import Reason
from upstander_common.formats.stored import Format, Stored
from upstander_common.plan import PhaseName

NOTES = "state.json"

Purpose = Literal["join", "return", "quorum", "update", "answer", "receipt"]
EarlyEnd = Literal["flat", "capped", "asked", "too few"]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Wait(_Frozen):
    """The run is held up by `sites`, none of which has been heard from `since`."""

    purpose: Purpose
    sites: tuple[str, ...]
    since: datetime
    until: datetime | None = None
    round: int = 0


class Absence(_Frozen):
    """The rounds that had begun when a site went out of reach, and when it came back."""

    since: datetime
    left: int
    returned: int | None = None


class SiteNote(_Frozen):
    step: Literal["preparing", "trains", "validates", "watches"] | None = None
    declined: Reason | None = None
    """The fixed code with which it last answered the invitation, if it did not join."""
    absences: tuple[Absence, ...] = ()


class Exit(_Frozen):
    """How the last server ended. One that was killed leaves none."""

    time: datetime
    cause: str | None = None
    hopeless: bool = False


class Ancestor(_Frozen):
    """An earlier run that the model builds on. `updates` is None if its record is lost."""

    run: str
    updates: dict[str, int] | None = None
    public: tuple[str, ...] = ()


class Count(_Frozen):
    """What a scheduled run found before it was postponed: about how much is new at each site."""

    time: datetime
    new: dict[str, int]


class Notes(Stored):
    FORMAT = Format.STATE
    run: str
    started: datetime | None = None
    sites: dict[str, SiteNote] = Field(default_factory=dict)
    early: dict[PhaseName, EarlyEnd] = Field(default_factory=dict)
    ancestors: tuple[Ancestor, ...] | None = None
    count: Count | None = None
    wait: Wait | None = None
    exit: Exit | None = None

    @classmethod
    def of(cls, folder: Path, run: str) -> Self:
        """Blank if the folder has none of this run."""
        notes = cls.read(folder / NOTES) if (folder / NOTES).exists() else None
        return notes if notes and notes.run == run else cls(run=run)

    def store(self, folder: Path) -> None:
        """Anyone who may read the folder may write its report."""
        write_atomically(folder / NOTES, self.model_dump_json(exclude_none=True).encode())
