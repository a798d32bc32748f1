"""A personal model on disk. No shared model's reader opens one, so none is sent or trained from."""

import logging
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from upstander_common.disk import write_atomically
from upstander_common.formats.checksums import checksums, verify
from upstander_common.formats.folders import MODEL, PERSONAL, PLAN, SITE
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import finish_around
from upstander_common.plan import Plan, ResolvedPlan, RunName
from upstander_common.plan.layout import Vector
from upstander_common.plan.learning import Labels
from upstander_detector.evaluation.calibration import calibration_path, fingerprint, is_calibrated
from upstander_detector.model import starters

PRIVATE = (
    "This model is private. It was fitted to one site's messages without noise, so no ε covers it, "
    "and whoever has it may learn about those messages."
)
ABOUT, _BASE, _WEIGHTS = "personal.toml", "base.toml", "weights.safetensors"

StartName = Literal["starter", "shared"]

_log = logging.getLogger("upstander.calibration")


class About(Stored):
    FORMAT = Format.PERSONAL
    private: Literal[True] = True
    labels: Labels
    harmless: Labels
    rows: int
    decisions: int = 0
    """How many of the rows moderators labelled."""
    start: StartName
    freedom: float
    """The prior variance of the correction's weights. At 0 it is just its start."""
    losses: dict[str, float]
    """Each start's mean loss under cross-validation."""
    shared_run: str | None = None
    """The run of the shared model that it answers in place of."""
    built_on: RunName | None = None
    """The earlier run whose model it starts from, if it has outlasted that one."""
    sha256: dict[str, str] = Field(default_factory=dict)

    @property
    def base_run(self) -> str | None:
        """The run whose weights it holds a copy of."""
        return (self.built_on or self.shared_run) if self.start == "shared" else None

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
    marks: NDArray[np.uint32]
    """Of the messages that it has learnt from. The first personal models have none."""

    def beside(self, run: str | None) -> Self:
        """The same model, to answer in place of a later run's."""
        runs = {"shared_run": run, "built_on": self.about.base_run}
        return replace(self, about=self.about.model_copy(update=runs))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        correction = np.ascontiguousarray(self.correction)
        tensors = {"base": self.base, "correction": correction, "marks": self.marks}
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
        plan, marks = Plan.read(folder / _BASE), tensors.get("marks", np.zeros(0, np.uint32))
        return cls(about, plan, tensors["base"], tensors["correction"], marks)


def in_place_of(folder: Path) -> Path:
    """What answers for the model in `folder`. For a site's, that is the personal model that goes
    with it, and until its first has passed the check it is the starter.

    Guarantee: a model without the site's error rates never stands in for one that has them.
    """
    finish_around(folder)
    if folder.name != MODEL:
        return calibrated_starter(folder)
    if not (personal := personal_of(folder)):
        waits = not folder.exists() and (folder.parent / SITE).is_file()
        return calibrated_starter(starters.folder_of(None)) if waits else folder
    if folder.exists() and calibration_path(folder).exists() and not is_calibrated(personal):
        plan, vector = load_model(folder)
        return folder if is_calibrated(folder, fingerprint(plan.resolved.run, vector)) else personal
    return personal


def personal_of(folder: Path) -> Path | None:
    """The personal model beside a site's shared one, if it was fitted to go with that."""
    own = folder.parent / PERSONAL
    if folder.name != MODEL or not (own / ABOUT).is_file():
        return None
    has_run = (folder / PLAN).is_file()
    run = ResolvedPlan.read(folder / PLAN).resolved.run if has_run else None
    return own if has_run == folder.exists() and About.read(own / ABOUT).shared_run == run else None


def calibrated_starter(folder: Path) -> Path:
    """Thresholds suit one model alone. So where they were set for the first starter, a newer
    default does not answer until it has been calibrated too.
    """
    first = starters.folder_of("starter-1")
    if folder == first or folder != starters.folder_of(None):
        return folder
    if calibration_path(folder).exists() or not calibration_path(first).exists():
        return folder
    _tell_once(calibration_path(first))
    return first


@cache
def _tell_once(path: Path) -> None:
    _log.warning(
        "starter-1 answers, because %s holds your thresholds for it. To have the newer starter, "
        "run upstander calibrate again, or delete that file.",
        path,
    )
