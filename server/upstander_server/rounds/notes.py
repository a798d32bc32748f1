"""`state.json`: what befell a run that its checkpoint and its rounds do not say.

Training never reads it, and a folder without it still gives a report.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats.files import write_atomically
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


class Notes(_Frozen):
    format: Literal[1] = 1
    run: str
    started: datetime | None = None
    sites: dict[str, SiteNote] = Field(default_factory=dict)
    early: dict[PhaseName, EarlyEnd] = Field(default_factory=dict)
    ancestors: tuple[Ancestor, ...] | None = None
    wait: Wait | None = None
    exit: Exit | None = None

    @classmethod
    def read(cls, folder: Path, run: str) -> Self:
        """Blank if the folder has none of this run."""
        try:
            notes = cls.model_validate_json((folder / NOTES).read_bytes())
        except FileNotFoundError:
            return cls(run=run)
        except ValidationError:
            raise UpstanderError(
                f"{folder / NOTES} is damaged, or is from a later Upstander. Move it away."
            ) from None
        return notes if notes.run == run else cls(run=run)

    def write(self, folder: Path) -> None:
        write_atomically(folder / NOTES, self.model_dump_json(exclude_none=True).encode())
