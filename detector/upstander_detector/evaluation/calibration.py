"""A site's own temperature and thresholds.

They are fitted without noise, so they are stored beside the model's folder and never in it.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from upstander_common.formats.folders import MODEL, PERSONAL
from upstander_common.formats.stored import Format, Stored
from upstander_common.plan.layout import Vector
from upstander_common.settings import Settings

Action = Literal["allow", "review", "flag"]

# A message's harm can differ by this much from one batch to another.
ROUNDING = 1e-6
_COMMENT = "# Fitted to this site's data without noise. No ε covers it, so keep it here.\n"

_log = logging.getLogger("upstander.calibration")


class Calibration(Settings):
    """`review` and `flag` are the least harm at which a message gets each action."""

    format: Literal[1] = 1
    model: str
    temperature: float = Field(default=1.0, ge=0.01, le=100)
    review: float = Field(ge=0, le=1)
    flag: float = Field(gt=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.review > self.flag:
            raise ValueError("review must not be above flag.")
        return self

    def action(self, harm: float) -> Action:
        return "flag" if harm >= self.flag else "review" if harm >= self.review else "allow"


class Sample(Settings):
    """Where the messages were that set the thresholds, so that they can set a later model's."""

    path: str
    text: str | None = None
    label: str | None = None
    encoding: str | None = None
    renames: dict[str, str] = Field(default_factory=dict)
    harmful: tuple[str, ...]
    harmless: tuple[str, ...]


class CalibrationFile(Stored, Calibration):  # type: ignore[misc]
    """A model's thresholds, with those that give its site's personal model the same error rates."""

    FORMAT = Format.CALIBRATION
    personal: Calibration | None = None
    sample: Sample | None = None

    @classmethod
    def of(
        cls, own: Calibration, personal: Calibration | None = None, sample: Sample | None = None
    ) -> Self:
        return cls(**own.model_dump(), personal=personal, sample=sample)

    @property
    def calibration(self) -> Calibration:
        return Calibration(**self.model_dump(exclude={"personal", "sample"}))

    def write(self, path: Path, comment: str = _COMMENT) -> None:
        super().write(path, comment)


def fingerprint(run: str, vector: Vector) -> str:
    """Names one set of trained weights, wherever it is copied."""
    return hashlib.sha256(run.encode() + vector.astype("<f4").tobytes()).hexdigest()[:16]


def calibration_path(folder: Path) -> Path:
    """Beside the folder or, for a starter that came with the package, in the user's settings."""
    folder = folder.resolve()
    place = folder.parent
    if folder.is_relative_to(Path(__file__).resolve().parents[1]):
        place = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "upstander")
    return place / f"{folder.name}.calibration.toml"


def read_calibration(folder: Path) -> CalibrationFile | None:
    path = calibration_path(folder)
    return CalibrationFile.read(path) if path.exists() else None


def save_calibration(folder: Path, calibration: Calibration) -> None:
    CalibrationFile.of(calibration).write(calibration_path(folder))


def load_calibration(folder: Path, model: str) -> Calibration | None:
    """One that was fitted to other weights promises nothing about these, and is not used."""
    if found := next((each for each in _stored(folder) if each.model == model), None):
        return found
    if (path := calibration_path(folder)).exists():
        _log.warning(
            "Warning: %s was fitted to another model, so it is not used. "
            "Run upstander calibrate again, or delete it.",
            path,
        )
    return None


def is_calibrated(folder: Path, model: str | None = None) -> bool:
    return any(model in (None, each.model) for each in _stored(folder))


def _stored(folder: Path) -> Iterator[Calibration]:
    if own := read_calibration(folder):
        yield own.calibration
    beside = folder.name == PERSONAL and read_calibration(folder.parent / MODEL)
    if beside and beside.personal:
        yield beside.personal


def logarithms(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    logs: NDArray[np.float64] = np.log(np.maximum(scores, np.finfo(np.float64).tiny))
    return logs


def tempered(scores: NDArray[np.float64], temperature: float) -> NDArray[np.float64]:
    """The probabilities as if their logits were divided by `temperature`. The order is kept."""
    if temperature == 1:
        return scores
    logs = logarithms(scores) / temperature
    powers: NDArray[np.float64] = np.exp(logs - logs.max(1, keepdims=True))
    powers /= powers.sum(1, keepdims=True)
    return powers


def harm_of(scores: NDArray[np.float64], harmless: NDArray[np.bool_]) -> NDArray[np.float64]:
    harm: NDArray[np.float64] = np.maximum(1 - scores[:, harmless].sum(1), 0)
    return harm
