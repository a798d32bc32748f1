"""Where a member's pretrained files are: in a folder, in the hub's cache, or to be downloaded."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from upstander_common.errors import UpstanderError

_DESCRIPTIONS = ["config.json", "tokenizer*", "vocab*", "merges.txt", "special_tokens*", "*.model"]
# Transformers opens the older format with torch's weights-only loader, which runs no code.
_WEIGHTS = (["model*.safetensors*"], ["pytorch_model*.bin*"])
_VOCABULARIES = ["tokenizer.json", "vocab*", "*.model"]
_USUAL = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
_COMMIT = re.compile("[0-9a-f]{40}")


def locate(member: str, revision: str | None) -> tuple[Path, str]:
    """The member's folder and its exact revision. A cached member needs no network."""
    if Path(member).is_dir():
        folder = Path(member)
        if not _complete(folder):
            raise UpstanderError(f"{member} needs an encoder's config.json, weights and tokeniser.")
        found = _content_hash(folder)
        if revision not in (None, found):
            raise UpstanderError(f"{member}: these files are not those that the plan was made for.")
        return folder, found
    with suppress(OSError, ValueError):
        # The cache's layout is documented, and the hub's client takes a fifth of a second to load.
        if revision and _COMMIT.fullmatch(revision):
            place = f"models--{member.replace('/', '--')}", "snapshots", revision
            folder = Path(constants.HF_HUB_CACHE, *place)
            if all((folder / name).is_file() for name in _USUAL):
                return folder, revision
        patterns = _DESCRIPTIONS + _WEIGHTS[0]
        cached = huggingface_hub.snapshot_download(
            member, revision=revision, allow_patterns=patterns, local_files_only=True
        )
        if _complete(Path(cached)):
            return Path(cached), Path(cached).name
    return _download(member, revision)


def _download(member: str, revision: str | None) -> tuple[Path, str]:
    try:
        for weights in _WEIGHTS:
            patterns = _DESCRIPTIONS + weights
            folder = Path(
                huggingface_hub.snapshot_download(
                    member, revision=revision, allow_patterns=patterns
                )
            )
            if _complete(folder):
                return folder, folder.name
        cause = "it has no PyTorch weights or no tokeniser"
    except Exception as error:  # The hub's client raises many unrelated types.
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
    raise UpstanderError(
        f"the member {member} is not a folder, and could not be downloaded from Hugging Face "
        f"({cause}). Check the name and the network, or give a folder in model.members."
    )


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def _complete(folder: Path) -> bool:
    needs = (["config.json"], _VOCABULARIES, _WEIGHTS[0] + _WEIGHTS[1])
    return all(_files(folder, patterns) for patterns in needs)


def _content_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in _files(folder, _DESCRIPTIONS + _WEIGHTS[0] + _WEIGHTS[1]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
