"""The starters: hub encoders that were fine-tuned on public data.

A starter is a folder. `starter.json` names the encoder, and `weights.safetensors` holds the change
to it and a linear head, which reads the mean last state. An ensemble is a folder whose
`ensemble.json` names several starters.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field, field_validator
from safetensors.numpy import load_file

from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_common.task import ATTRIBUTES
from upstander_detector.model.basis import BASIS, Basis
from upstander_detector.model.change import Change
from upstander_detector.model.ops import Weights
from upstander_detector.model.rules import Probability, Rules

DEFAULT = "starter"
# A retrained starter gets a new folder, because stored models pin the weights they began from.
# A name means the last of its folders.
_SHIPPED = {
    "starter": ("starter-1", "starter-2"),
    "starter-1": ("starter-1",),
    "starter-large": ("starter-large-1",),
    "starter-ensemble": ("starter-ensemble-1",),
    "starter-multilingual": ("starter-multilingual-1",),
}
NAMES = tuple(_SHIPPED)

LABELS = ("harmful", "none")
OUTPUTS = ("harmful", *ATTRIBUTES)
MAX_TOKENS = 256

MANIFEST, WEIGHTS, ENSEMBLE = "starter.json", "weights.safetensors", "ensemble.json"
GEOMETRY = "geometry.safetensors"


class _Described(Rules, Stored):
    name: str
    threshold: Probability = 0.5

    @property
    def rules(self) -> Rules:
        return Rules(**{key: getattr(self, key) for key in Rules.model_fields})


class Manifest(_Described):
    FORMAT = Format.STARTER
    encoder: str
    encoder_revision: str
    languages: tuple[str, ...]
    """ISO 639-1 codes."""
    attributes: tuple[str, ...] = ATTRIBUTES[:8]
    """The head's rows after the first, which is harm."""
    sha256: str | None = None
    """Of the weights."""

    @field_validator("attributes")
    @classmethod
    def _in_order(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if names != ATTRIBUTES[: len(names)]:
            raise ValueError(f"attributes must be the first of {', '.join(ATTRIBUTES)}.")
        return names


class Ensemble(_Described):
    FORMAT = Format.ENSEMBLE
    members: dict[str, str] = Field(min_length=2, max_length=8)
    """Each starter's name or folder, and its revision. The quickest comes first."""


@dataclass(frozen=True)
class Starter:
    folder: Path
    manifest: Manifest

    @cached_property
    def revision(self) -> str:
        with (self.folder / WEIGHTS).open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if self.manifest.sha256 not in (None, found):
            raise UpstanderError(f"{self.folder / WEIGHTS} is damaged. Install or copy it again.")
        return found

    @cached_property
    def change(self) -> Change:
        change = Change(self.folder / WEIGHTS)
        if len(change.head["bias"]) != 1 + len(self.manifest.attributes):
            raise UpstanderError(f"{self.folder}: the head lacks a row for each attribute.")
        return change

    @property
    def has_basis(self) -> bool:
        return all((self.folder / name).is_file() for name in (BASIS, GEOMETRY))

    @cached_property
    def basis(self) -> Basis:
        return Basis.read(self.folder)

    @cached_property
    def geometry(self) -> dict[str, Weights]:
        """The `centre` and `whitening` of the public corpora's features, if it has them."""
        path = self.folder / GEOMETRY
        stored = load_file(path) if path.is_file() else {}
        return {name: values.astype(np.float32) for name, values in stored.items()}


def folder_of(model: str | os.PathLike[str] | None) -> Path:
    """What a `--model` means. A trained model in a folder with a starter's name is still found."""
    if model is None:
        return _shipped(DEFAULT)[-1]
    if isinstance(model, str) and model in _SHIPPED and not Path(model, "format.json").exists():
        return _shipped(model)[-1]
    return Path(model)


def is_shipped(folder: Path) -> bool:
    return folder.resolve().parent == _shipped(DEFAULT)[0].resolve().parent


def name_of(folder: Path) -> str:
    """How a plan names the starter in this folder."""
    shipped = (name for name in _SHIPPED if folder in _shipped(name))
    return next(shipped, str(folder.resolve()))


def is_starter(model: str | os.PathLike[str]) -> bool:
    return _holds(model, MANIFEST)


def pretrained(member: str, revision: str | None) -> tuple[str, str | None]:
    """The encoder that must be downloaded for a member, with its revision."""
    if not is_starter(member):
        return member, revision
    manifest = find(member, revision).manifest
    return manifest.encoder, manifest.encoder_revision


def among(members: Iterable[str]) -> str | None:
    """The first of a plan's members that is a starter, or an ensemble of them."""
    return next((m for m in members if is_starter(m) or _holds(m, ENSEMBLE)), None)


def under(members: Sequence[str], revisions: Mapping[str, str]) -> str | None:
    """What a plan's model is before any training: a shipped ensemble, or else its first starter."""
    ensemble = shipped_ensemble(map(revisions.get, members))
    return ensemble.name if ensemble else among(members)


def expanded(members: Iterable[str]) -> dict[str, str | None]:
    """With each ensemble's starters, at their revisions, in its place."""
    found: dict[str, str | None] = {}
    for member in members:
        is_ensemble = _holds(member, ENSEMBLE)
        found |= read_ensemble(folder_of(member)).members if is_ensemble else {member: None}
    return found


def have_bases(members: Iterable[str], revisions: Mapping[str, str]) -> bool:
    """Whether every one of a plan's members is a starter with a public basis."""
    return all(
        is_starter(member) and find(member, pinned or revisions.get(member)).has_basis
        for member, pinned in expanded(members).items()
    )


def find(model: str | os.PathLike[str], revision: str | None = None) -> Starter:
    """By name or by folder. With no revision, a name means its newest weights."""
    named = isinstance(model, str) and model in _SHIPPED
    for folder in reversed(_shipped(str(model)) if named else [Path(model)]):
        starter = Starter(folder, Manifest.read(folder / MANIFEST))
        if not (folder / WEIGHTS).is_file():
            raise UpstanderError(f"{folder} has lost its {WEIGHTS}.")
        if starter.revision == (revision or starter.revision):
            return starter
    raise UpstanderError(
        f"this needs revision {revision!s:.12} of {model}, which is not installed. Install the "
        "version of Upstander, or copy the folder, that it was made with."
    )


def read_ensemble(folder: Path) -> Ensemble:
    return Ensemble.read(folder / ENSEMBLE)


def shipped_ensemble(revisions: Iterable[str | None]) -> Ensemble | None:
    """The one whose members have just these revisions."""
    folders = (folder for name in _SHIPPED for folder in _shipped(name) if _holds(folder, ENSEMBLE))
    wanted = list(revisions)
    return next((e for e in map(read_ensemble, folders) if [*e.members.values()] == wanted), None)


def _holds(model: str | os.PathLike[str], file: str) -> bool:
    # Path.is_file raises on a name that is too long for a folder, and a plan may hold any name.
    return os.path.isfile(folder_of(model) / file)  # noqa: PTH113


def _shipped(name: str) -> list[Path]:
    return [Path(__file__).with_name("shipped") / version for version in _SHIPPED[name]]
