"""Writes that overwrite nothing by surprise."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError

STAGING, STAGING_LOCK = ".transaction.partial", ".transaction.lock"
_MARK_WITHIN_BYTES = 1_000_000


def is_unused(folder: Path) -> bool:
    """What a transaction left there before it could change anything does not count."""
    if not folder.is_dir():
        return not folder.exists()
    return all(path.name in (STAGING, STAGING_LOCK) for path in folder.iterdir())


def killed_copies(folder: Path) -> list[Path]:
    """What `backup` and `restore` used to leave when they were killed, with keys and text in it."""
    found = folder.glob("tmp????????.partial")
    return [path for path in found if (path / "copy").is_dir() or (path / "folder").is_dir()]


def check_unused(folder: Path) -> None:
    if not is_unused(folder):
        raise UpstanderError(f"{folder} is already in use. Give --out a new or empty folder.")


@dataclass(frozen=True)
class Output:
    """A kind of file whose place a user's own file may hold. Each one that we write has `mark`.

    Guarantee: it replaces only an empty file, or an earlier one of its own kind.
    """

    what: str
    suffixes: tuple[str, ...]
    mark: bytes
    mode: int = 0o644

    def check(self, path: Path | None) -> None:
        """For before the work, which may take minutes. None is a file that was not asked for."""
        if path is None:
            return
        if path.suffix.lower() not in self.suffixes:
            endings = " or ".join(self.suffixes)
            raise UpstanderError(f"{path}: {self.what} needs a file that ends in {endings}.")
        if os.path.lexists(path) and not self._made(path):
            raise UpstanderError(
                f"{path} already exists, and is not {self.what} that Upstander wrote. "
                "Give another name, or move it away."
            )
        if not path.parent.is_dir():
            raise UpstanderError(f"{path}: there is no folder {path.parent}.")

    def write(self, path: Path, data: bytes) -> None:
        self.check(path)
        write_atomically(path, data, self.mode)

    def offer(self, path: Path, data: bytes) -> bool:
        """For a by-product, which is not worth ending a run for. Returns whether it was written."""
        try:
            self.write(path, data)
        except UpstanderError:
            logging.getLogger("upstander.files").warning(
                "%s is left as it is, because it is not %s that Upstander wrote.", path, self.what
            )
            return False
        return True

    def _made(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_MARK_WITHIN_BYTES)
        return not start or self.mark in start


RUN_REPORT = Output("a run's report", (".html", ".htm"), b"<title>Upstander run ")
EXPLANATION = Output("an explanation", (".html", ".htm"), b"<title>Upstander explanation")
PLOT = Output("a plot", (".png", ".svg"), b"Upstander reliability plot")
