"""The starters: hub encoders that were fine-tuned on public data. Finding one needs no torch.

A starter is a folder. `starter.json` names the encoder, and `weights.safetensors` holds the change
to it and a linear head.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from upstander_common.errors import UpstanderError
from upstander_common.task import ATTRIBUTES as ATTRIBUTES
from upstander_detector.model.change import Change, apply

if TYPE_CHECKING:
    import torch

    from upstander_detector.torch.encoder import Encoder

DEFAULT = "starter"
# A retrained starter gets a new folder, because stored models pin the weights they began from.
_SHIPPED = {"starter": ("starter-1",), "starter-multilingual": ("starter-multilingual-1",)}
NAMES = tuple(_SHIPPED)

LABELS = ("harmful", "none")
OUTPUTS = ("harmful", *ATTRIBUTES)
MAX_TOKENS = 256

MANIFEST, WEIGHTS = "starter.json", "weights.safetensors"


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    name: str
    encoder: str
    encoder_revision: str
    languages: tuple[str, ...]
    """ISO 639-1 codes."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    sha256: str | None = None
    """Of the weights."""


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
        return Change(self.folder / WEIGHTS)

    def encoder(
        self, device: "torch.device", max_tokens: int = MAX_TOKENS, frozen: bool = True
    ) -> "Encoder":
        """The hub's encoder with our change applied."""
        from upstander_detector.model.hub import locate
        from upstander_detector.torch.encoder import Encoder

        folder, _ = locate(self.manifest.encoder, self.manifest.encoder_revision)
        encoder = Encoder(folder, device, max_tokens, frozen)
        apply(self.folder / WEIGHTS, encoder.network)
        return encoder

    def head(self, device: "torch.device") -> "torch.nn.Linear":
        """From the mean of the last state, special tokens included, to calibrated logits for
        `OUTPUTS`.
        """
        import torch

        tensors = {
            name: torch.from_numpy(t) for name, t in Change(self.folder / WEIGHTS).head.items()
        }
        outputs, width = tensors["weight"].shape
        head = torch.nn.Linear(width, outputs, device="meta")
        head.load_state_dict(tensors, assign=True)
        return head.requires_grad_(False).to(device)


def folder_of(model: str | os.PathLike[str] | None) -> Path:
    """What a `--model` means. A trained model in a folder with a starter's name is still found."""
    if model is None:
        return _shipped(DEFAULT)[-1]
    if isinstance(model, str) and model in _SHIPPED and not Path(model, "format.json").exists():
        return _shipped(model)[-1]
    return Path(model)


def is_starter(model: str | os.PathLike[str]) -> bool:
    # Path.is_file raises on a name that is too long for a folder, and a plan may hold any name.
    return os.path.isfile(folder_of(model) / MANIFEST)  # noqa: PTH113


def pretrained(member: str, revision: str | None) -> tuple[str, str | None]:
    """The encoder that must be downloaded for a member, with its revision."""
    if not is_starter(member):
        return member, revision
    manifest = find(member, revision).manifest
    return manifest.encoder, manifest.encoder_revision


def among(members: Iterable[str]) -> str | None:
    """The first of a plan's members that is a starter."""
    return next(filter(is_starter, members), None)


def find(model: str | os.PathLike[str], revision: str | None = None) -> Starter:
    """By name or by folder. With no revision, a name means its newest weights."""
    named = isinstance(model, str) and model in _SHIPPED
    for folder in reversed(_shipped(str(model)) if named else [Path(model)]):
        starter = _read(folder)
        if starter.revision == (revision or starter.revision):
            return starter
    raise UpstanderError(
        f"this needs revision {revision!s:.12} of {model}, which is not installed. Install the "
        "version of Upstander, or copy the folder, that it was made with."
    )


def _shipped(name: str) -> list[Path]:
    return [Path(__file__).with_name("shipped") / version for version in _SHIPPED[name]]


def _read(folder: Path) -> Starter:
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        raise UpstanderError(
            f"{folder / MANIFEST} is damaged, or from a newer Upstander: "
            f"{'.'.join(map(str, problem['loc']))} {problem['msg'].lower()}."
        ) from None
    except OSError as error:
        raise UpstanderError(f"{folder} is not a starter: {error.strerror}.") from None
    if not (folder / WEIGHTS).is_file():
        raise UpstanderError(f"{folder} has lost its {WEIGHTS}.")
    return Starter(folder, manifest)
