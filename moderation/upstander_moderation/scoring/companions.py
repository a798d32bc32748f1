"""The starters that score queued messages beside the model that answers. None is downloaded."""

from functools import cache
from pathlib import Path

import huggingface_hub

from upstander_detector.model import starters

MULTILINGUAL = "starter-multilingual"
FETCH_MULTILINGUAL = f"upstander predict --model {MULTILINGUAL} hola"

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def public_model(served: Path, trains: bool) -> Path | None:
    """The starter that picks what may enter a run. Nothing that the site fits has a say in which.

    A shared model will not do, since the site's own messages decide whether it is put in use.
    """
    if starters.is_shipped(served):
        return served
    return starters.folder_of(starters.DEFAULT) if trains and is_on_disk(starters.DEFAULT) else None


def multilingual_model() -> Path | None:
    return starters.folder_of(MULTILINGUAL) if is_on_disk(MULTILINGUAL) else None


def is_on_disk(name: str) -> bool:
    encoder, revision = _encoder_of(name)
    cached = huggingface_hub.try_to_load_from_cache
    files = (cached(encoder, file, revision=revision) for file in _WEIGHTS)
    return any(isinstance(file, str) for file in files)


@cache
def _encoder_of(name: str) -> tuple[str, str | None]:
    return starters.pretrained(name, None)
