"""A folder as one file, taken while its programs run, and put back."""

import json
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from upstander_common.errors import UpstanderError
from upstander_common.formats import folders
from upstander_common.formats.files import is_unused
from upstander_common.formats.folders import LEDGER, MODEL, ROUNDS, SERVER, SITE
from upstander_common.formats.model_folder import load_model
from upstander_common.settings import Settings

_ABOUT = "backup.json"
_TRIES, _PAUSE_SECONDS = 40, 0.25
# These change with every round, and are copied first and in this order. Each is written after the
# next, or is brought into line with it, so a later moment's copy of the next does no harm.
_CHANGING = (
    *("ledger.witness.json", LEDGER, "feedback.sqlite"),
    *("checkpoint.safetensors", "checkpoint.previous.safetensors", ROUNDS),
)
_LEFT_OUT = ("*.lock", "*-journal", "*.partial", "*.zip", "explanation*.html", "explanations.json")


class About(Settings):
    format: Literal[1] = 1
    kind: Literal["site", "server", "federation"]
    time: str


def back_up(folder: Path, out: Path) -> About:
    """Guarantee: what it holds is a state from which the site or the server can go on."""
    about = About(kind=_kind(folder), time=datetime.now(UTC).isoformat(timespec="seconds"))
    if os.path.lexists(out):
        raise UpstanderError(f"{out} already exists. Give --out a new file.")
    if out.suffix.lower() != ".zip":
        raise UpstanderError(f"{out}: a backup needs a file that ends in .zip.")
    if not out.parent.is_dir():
        raise UpstanderError(f"{out}: there is no folder {out.parent}.")
    with tempfile.TemporaryDirectory(".partial", dir=out.parent) as scratch:
        copy, packed = Path(scratch, "copy"), Path(scratch, "packed")
        # A federation's folder may hold its sites' too, and each of those is its own site's.
        for part in ("authority", "server") if about.kind == "federation" else ("",):
            _snapshot(folder / part, copy / part)
        packed.touch(0o600)
        with packed.open("r+b") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_ABOUT, about.model_dump_json())
                for path in sorted(filter(Path.is_file, copy.rglob("*"))):
                    archive.write(path, Path("folder", path.relative_to(copy)))
            file.flush()
            os.fsync(file.fileno())
        packed.rename(out)
    return about


@contextmanager
def unpacked(file: Path, folder: Path) -> Iterator[tuple[About, Path]]:
    """All of a backup, checked, in a place inside `folder` from which it can be moved."""
    made = not folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(".partial", dir=folder) as scratch:
            try:
                with zipfile.ZipFile(file) as archive:
                    about = json.loads(archive.read(_ABOUT))
                    if about["format"] != 1:
                        raise UpstanderError(f"{file} is a newer backup. Upgrade Upstander.")
                    archive.extractall(scratch)
            except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError):
                raise UpstanderError(f"{file} is damaged, or not from upstander backup.") from None
            for path in filter(Path.is_file, Path(scratch).rglob("*")):
                path.chmod(0o600)
            yield About.parse(about, file), Path(scratch, "folder")
    finally:
        if made and is_unused(folder):
            folder.rmdir()


def put_back_server(copy: Path, folder: Path) -> None:
    if any(not copy.is_relative_to(path) for path in folder.iterdir()):
        raise UpstanderError(f"{folder} is already in use. Restore into a new or empty folder.")
    for path in copy.iterdir():
        path.rename(folder / path.name)


def _kind(folder: Path) -> Literal["site", "server", "federation"]:
    if (folder / SITE).is_file():
        return "site"
    if (folder / SERVER).is_file():
        return "server"
    if (folder / "server" / SERVER).is_file() and (folder / "authority" / folders.KEY).is_file():
        return "federation"
    raise UpstanderError(f"{folder} is not a site's folder, the server's, or one from init.")


def _snapshot(folder: Path, copy: Path) -> None:
    """The other files change only as a run begins or ends. If they did, it is all taken again."""
    problem: object = "it keeps changing"
    for _ in range(_TRIES):
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir(parents=True)
        try:
            before = _stamps(folder)
            for name in _CHANGING:
                with suppress(FileNotFoundError):
                    _copy(folder / name, copy / name)
            for path in before:
                _copy(folder / path, copy / path)
            if _stamps(folder) == before:
                if (copy / MODEL).exists():
                    load_model(copy / MODEL)
                return
        except FileNotFoundError:
            pass
        except UpstanderError:
            problem = f"{folder / MODEL} is damaged. Put a model in use with upstander models"
        time.sleep(_PAUSE_SECONDS)
    raise UpstanderError(f"{folder} cannot be backed up: {problem}.")


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    found = {}
    for root, inner, names in os.walk(folder, followlinks=True):
        place = Path(root).relative_to(folder)
        inner[:] = [n for n in inner if place / n != Path("cache") and not n.endswith(".partial")]
        for path in (place / name for name in names):
            wanted = str(path) not in _CHANGING and not any(map(path.match, _LEFT_OUT))
            if wanted and (folder / path).is_file():
                found[path] = (about := (folder / path).stat()).st_ino, about.st_ctime_ns
    return found


def _copy(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix != ".sqlite" or source.name not in _CHANGING or not source.exists():
        shutil.copyfile(source, copy)
        return
    try:
        with (
            closing(sqlite3.connect(source, timeout=60)) as live,
            closing(sqlite3.connect(copy)) as still,
        ):
            live.backup(still)
    except sqlite3.Error as error:
        raise OSError(f"{source} cannot be copied ({error}).") from None
