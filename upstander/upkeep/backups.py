"""A folder as one file, taken while its programs run."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from cryptography import x509

from upstander_common.disk import flush
from upstander_common.errors import UpstanderError
from upstander_common.formats import folders
from upstander_common.formats.beside_backups import PLACES, keep_beside_backup, places, with_places
from upstander_common.formats.files import STAGING, killed_copies
from upstander_common.formats.folders import LEDGER, MODEL, ROUNDS, SERVER, SITE, SiteSettings
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import finish

Kind = Literal["site", "server", "federation"]

_ABOUT, _CONTENTS, _LISTS = "backup.json", "folder", "upstander-lists-"
_TRIES, _PAUSE_SECONDS = 40, 0.25
_BLOCK_BYTES = 1 << 20
# These change with every round, and are copied first and in this order. Each is written after the
# next, or is brought into line with it, so a later moment's copy of the next does no harm.
_CHANGING = (
    *("ledger.witness.json", LEDGER, "feedback.sqlite"),
    *("checkpoint.safetensors", "checkpoint.previous.safetensors", ROUNDS),
)
_LEFT_OUT = (
    *("*.lock", "*-journal", "*.partial", "*.zip", f"{_LISTS}*", ".after-run.json"),
    *(".erasing.json", "explanation*.html", "explanations.json"),
)


class About(Stored):
    FORMAT = Format.BACKUP
    kind: Kind
    time: str


@dataclass(frozen=True)
class Backup:
    file: Path
    about: About

    @classmethod
    def read(cls, file: Path) -> "Backup":
        with _opened(file) as archive:
            return cls(
                file, About.from_json(Format.BACKUP.decode(archive.read(_ABOUT), file), file)
            )

    def unpack(self, scratch: Path) -> Path:
        with _opened(self.file) as archive:
            archive.extractall(scratch)
        for path in scratch.rglob("*"):
            path.chmod(0o700 if path.is_dir() else 0o600)
        if _kind(scratch / _CONTENTS) != self.about.kind:
            raise Format.BACKUP.damaged(self.file, f"it holds no {self.about.kind}")
        return scratch / _CONTENTS

    def find_lists(self, copy: Path, folder: Path) -> None:
        """Tells the party in `copy` of every place that has lists for it, as `folder` knows them
        too. The backup may have been moved, with its lists or without them.
        """
        known = with_places(*places(copy), *places(folder), place_for(copy, self.file))
        known.write(copy / PLACES)


def back_up(folder: Path, out: Path) -> About:
    """Guarantee: what it holds is a state from which the site or the server can go on. Until it is
    whole it has no name, so a kill leaves no copy of the folder behind.
    """
    finish(folder)
    if not (kind := _kind(folder)):
        raise UpstanderError(f"{folder} is not a site's folder, the server's, or one from init.")
    if os.path.lexists(out):
        raise UpstanderError(f"{out} already exists. Give --out a new file.")
    if out.suffix.lower() != ".zip":
        raise UpstanderError(f"{out}: a backup needs a file that ends in .zip.")
    if not out.parent.is_dir():
        raise UpstanderError(f"{out}: there is no folder {out.parent}.")
    for path in killed_copies(out.parent):
        shutil.rmtree(path)
    about = About(kind=kind, time=datetime.now(UTC).isoformat(timespec="seconds"))
    _start_lists(party(folder, kind), out)
    with _unnamed(out) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_ABOUT, about.model_dump_json())
        # A federation's folder may hold its sites' too, and each of those is its own site's.
        for part in ("authority", "server") if kind == "federation" else ("",):
            # Compressing is slow, and the folder has to keep still while it is read.
            with tempfile.TemporaryFile(dir=out.parent) as spool:
                sizes = _snapshot(folder / part, spool)
                spool.seek(0)
                for path, size in sizes.items():
                    _pack(archive, Path(_CONTENTS, part, path), spool, size)
    return about


def party(folder: Path, kind: Kind) -> Path:
    """The folder whose lists are kept."""
    return folder / "server" if kind == "federation" else folder


def place_for(folder: Path, backup: Path) -> Path:
    """Named for the party and its federation, so that all its backups in one place share it."""
    name = SiteSettings.of(folder).name if (folder / SITE).is_file() else "server"
    with suppress(OSError, ValueError):
        authority = x509.load_pem_x509_certificate((folder / folders.AUTHORITY).read_bytes())
        name += authority.subject.rfc4514_string()
    return backup.resolve().with_name(_LISTS + hashlib.sha256(name.encode()).hexdigest()[:12])


def _start_lists(folder: Path, out: Path) -> None:
    if not os.access(folder, os.W_OK):
        return
    (place := place_for(folder, out)).mkdir(mode=0o700, exist_ok=True)
    with_places(*places(folder), place).write(folder / PLACES)
    if (folder / SITE).is_file():
        from upstander.sites.unfinished import try_to_finish_queue
        from upstander_client.site.erasures import Erasures

        try_to_finish_queue(folder)
        Erasures.of(folder).copy_beside_backup(folder)
    else:
        keep_beside_backup(folder, SERVER, (folder / SERVER).read_bytes())


def _kind(folder: Path) -> Kind | None:
    if (folder / SITE).is_file():
        return "site"
    if (folder / SERVER).is_file():
        return "server"
    if (folder / "server" / SERVER).is_file() and (folder / "authority" / folders.KEY).is_file():
        return "federation"
    return None


@contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, RuntimeError):
        raise UpstanderError(f"{file} is damaged, or not from upstander backup.") from None


@contextmanager
def _unnamed(out: Path) -> Iterator[IO[bytes]]:
    """Only Linux can give a name to a file that has none. Elsewhere it has a hidden one meanwhile,
    which the next backup deletes.
    """
    for stale in out.parent.glob(".*.zip.partial"):
        stale.unlink()
    partial = None
    try:
        descriptor = os.open(out.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
    except (AttributeError, OSError):
        (partial := out.with_name(f".{out.stem}.zip.partial")).touch(0o600)
    try:
        with partial.open("r+b") if partial else os.fdopen(descriptor, "r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not partial:
                # Python follows the link only when it is also given a descriptor, which is unused.
                os.link(f"/proc/self/fd/{descriptor}", out, src_dir_fd=descriptor)
        if partial:
            partial.rename(out)
    finally:
        if partial:
            partial.unlink(missing_ok=True)
    flush(out.parent)


def _pack(archive: zipfile.ZipFile, name: Path, spool: IO[bytes], size: int) -> None:
    about = zipfile.ZipInfo(name.as_posix(), time.localtime()[:6])
    about.compress_type, about.file_size = zipfile.ZIP_DEFLATED, size
    with archive.open(about, "w") as member:
        for start in range(0, size, _BLOCK_BYTES):
            member.write(spool.read(min(_BLOCK_BYTES, size - start)))


def _snapshot(folder: Path, spool: IO[bytes]) -> dict[Path, int]:
    """Puts the files into `spool`, one after another, and returns their sizes.

    Most change only as a run begins or ends. If they did, it is all taken again.
    """
    problem: object = "it keeps changing"
    for _ in range(_TRIES):
        spool.seek(0)
        sizes = {}
        try:
            finish(folder)
            before = _stamps(folder)
            for name in _CHANGING:
                with suppress(FileNotFoundError):
                    sizes[Path(name)] = _copy(folder / name, spool)
            sizes |= {path: _copy(folder / path, spool) for path in before}
            if (folder / MODEL).exists():
                load_model(folder / MODEL)
            busy = os.access(folder, os.W_OK) and (folder / STAGING).exists()
            if not busy and _stamps(folder) == before:
                return sizes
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
        inner[:] = [n for n in inner if place / n != Path("cache") and _wanted(place / n)]
        for path in (place / name for name in sorted(names)):
            if _wanted(path) and (folder / path).is_file():
                found[path] = (about := (folder / path).stat()).st_ino, about.st_ctime_ns
    return found


def _wanted(path: Path) -> bool:
    return str(path) not in _CHANGING and not any(map(path.match, _LEFT_OUT))


def _copy(source: Path, spool: IO[bytes]) -> int:
    start = spool.tell()
    with source.open("rb") as file, _held_still(source):
        shutil.copyfileobj(file, spool)
    return spool.tell() - start


@contextmanager
def _held_still(path: Path) -> Iterator[None]:
    """Under a reader's lock, the file of a database with a rollback journal is all of it."""
    if path.suffix != ".sqlite" or path.name not in _CHANGING:
        yield
        return
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            if database.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                raise OSError(f"{path} has a write-ahead log. Set its journal_mode to DELETE.")
            database.execute("BEGIN")
            database.execute("SELECT count(*) FROM sqlite_master").fetchall()
            yield
    except sqlite3.Error as error:
        raise OSError(f"{path} cannot be copied ({error}).") from None
