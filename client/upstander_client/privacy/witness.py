"""A small file beside the ledger that says how much it must hold, so that an old copy shows."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import SITE, SiteSettings
from upstander_common.formats.stored import Format, Stored
from upstander_common.plan.events import Event

REMEDY = (
    "Do not restore an old copy, which would forget what was spent since. "
    "Run upstander recover on the site's folder."
)


@dataclass(frozen=True)
class Run:
    digest: str
    name: str
    mode: str
    unit: str
    order: float
    """The Rényi order for composing runs. The first run's holds for the ledger's whole life."""
    planned: list[list[Event]]
    """The most that the run may cost a unit that it trains on, and one that it holds out."""
    definition: Literal[1] = 1
    """The version of `upstander_common.unit` that its tags were made with."""
    keyed_hold_out: bool = False
    started: str = ""
    by_name: bool = True
    """It is from before authors were known by their accounts, when files were read verbatim."""


@dataclass(frozen=True)
class Booking:
    run: str
    release: str
    event: Event


class Witness(Stored):
    """It is written after the ledger and before anything is sent, so it is never ahead."""

    FORMAT = Format.WITNESS
    key: str = Field(pattern=r"^[0-9a-f]{64}$")
    runs: list[Run] = Field(default_factory=list)
    bookings: list[tuple[Booking, int]] = Field(default_factory=list)
    counts: dict[str, str] = Field(default_factory=dict)
    """Each run's noised label count, which the run cannot go on without."""
    marks: set[str] = Field(default_factory=set)
    tags: list[str] = Field(default_factory=list)
    """Of every unit that was booked, in Base64: a piece for each cohort that brought new ones. An
    old ledger and the site's present messages may both lack some of them."""
    claimed: int = 0
    """How many updates the server says that it has had, if that is more than were booked."""
    incomplete: bool = False
    """More was spent than it lists, and nobody knows how much."""

    @classmethod
    def beside(cls, ledger: Path) -> Self | None:
        """With all that a copy kept elsewhere has seen since, if the folder is an old one."""
        if not witness_path(ledger).exists():
            return cls.copy_of(ledger)
        own = cls.read(witness_path(ledger))
        if not (copy := cls.copy_of(ledger, own.key)):
            return own
        bookings = Counter(dict(own.bookings)) | Counter(dict(copy.bookings))
        merged = {
            "runs": list({run.digest: run for run in (*own.runs, *copy.runs)}.values()),
            "bookings": list(bookings.items()),
            "counts": copy.counts | own.counts,
            "marks": own.marks | copy.marks,
            "tags": list(dict.fromkeys((*own.tags, *copy.tags))),
            "claimed": max(own.claimed, copy.claimed),
            "incomplete": own.incomplete or copy.incomplete,
        }
        return own.model_copy(update=merged)

    @classmethod
    def copy_of(cls, ledger: Path, key: str | None = None) -> Self | None:
        if not (path := copy_path(ledger)) or not path.exists():
            return None
        with suppress(UpstanderError):
            copy = cls.from_json(cls.FORMAT.decode(path.read_bytes(), path), path)
            if key in (None, copy.key):
                return copy
        raise UpstanderError(
            f"{path} is not this ledger's. Move it away, or change witness_copy in {SITE}."
        )

    def save(self, ledger: Path) -> None:
        self.copy_of(ledger, self.key)
        data = self.model_dump_json().encode()
        for path in filter(None, (witness_path(ledger), copy_path(ledger))):
            write_atomically(path, data, 0o600)


def copy_path(ledger: Path) -> Path | None:
    """On a disk that outlives the folder, so that a restored site knows just what it has spent."""
    settings = ledger.with_name(SITE)
    named = settings.is_file() and SiteSettings.read(settings).witness_copy
    return ledger.parent / named if named else None


def witness_path(ledger: Path) -> Path:
    return ledger.with_suffix(".witness.json")
