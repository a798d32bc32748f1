"""SHA-256 sums of a model's files. Damaged weights still load, and give wrong verdicts."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path


def checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    sums = {}
    for name in names:
        with (folder / name).open("rb") as file:
            sums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return sums


def verify(folder: Path, names: Iterable[str], stored: Mapping[str, str] | None) -> None:
    """A folder that was written before there were checksums has none, and passes."""
    if stored is None:
        return
    for name, found in checksums(folder, names).items():
        if name not in stored or found != stored[name]:
            raise ValueError(f"{name} does not match its checksum")
