"""A personal model on disk. No shared model's reader opens one, so none is sent or trained from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from upstander_common.formats.checksums import checksums, verify
from upstander_common.formats.files import write_atomically
from upstander_common.formats.folders import MODEL, PERSONAL, PLAN
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import finish_around
from upstander_common.plan import Plan, ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.plan.learning import Labels

PRIVATE = (
    "This model is private. It was fitted to one site's messages without noise, so no ε covers it, "
    "and whoever has it may learn about those messages."
)
ABOUT, _BASE, _WEIGHTS = "personal.toml", "base.toml", "weights.safetensors"


class About(Stored):
    FORMAT = Format.PERSONAL
    private: Literal[True] = True
    labels: Labels
    harmless: Labels
    rows: int
    start: Literal["starter", "shared"]
    freedom: float
    """How far it was allowed to move from its start. At 0 it did not."""
    losses: dict[str, float]
    """Each start's mean loss under cross-validation."""
    shared_run: str | None = None
    """The run of the shared model that it was compared with."""
    sha256: dict[str, str] = Field(default_factory=dict)

    @property
    def summary(self) -> str:
        start = "the starter" if self.start == "starter" else "the shared model"
        moved = "adds a correction to it" if self.freedom else "keeps it as it is"
        return f"On {self.rows:,} messages, the personal model starts from {start} and {moved}."


@dataclass(frozen=True)
class Personal:
    about: About
    plan: Plan
    base: Vector
    correction: Vector

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        tensors = {"base": self.base, "correction": np.ascontiguousarray(self.correction)}
        write_atomically(folder / _WEIGHTS, safetensors.save(tensors), 0o600)
        Plan(**{key: getattr(self.plan, key) for key in Plan.model_fields}).write(folder / _BASE)
        sums = checksums(folder, (_WEIGHTS, _BASE))
        self.about.model_copy(update={"sha256": sums}).write(folder / ABOUT, f"# {PRIVATE}\n")

    @classmethod
    def read(cls, folder: Path) -> "Personal":
        about = About.read(folder / ABOUT)
        try:
            verify(folder, (_WEIGHTS, _BASE), about.sha256)
            tensors = safetensors.load_file(folder / _WEIGHTS)
        except (OSError, ValueError, SafetensorError) as error:
            raise Format.PERSONAL.damaged(folder, error) from None
        return cls(about, Plan.read(folder / _BASE), tensors["base"], tensors["correction"])


def in_place_of(folder: Path) -> Path:
    """A site's personal model, if it was fitted to the shared one in `folder`; otherwise that.

    So after a rollback the shared model serves, until the personal one is fitted again.
    """
    finish_around(folder)
    own = folder.parent / PERSONAL
    if folder.name != MODEL or not (own / ABOUT).is_file() or not (folder / PLAN).is_file():
        return folder
    current = About.read(own / ABOUT).shared_run == ResolvedPlan.read(folder / PLAN).resolved.run
    return own if current else folder
