"""Several changes to one folder, of which a crash leaves all or none.

New files are first written aside. Then a journal that lists the changes is written, and from that
moment they hold: if the writer dies, whoever next reads or changes the folder carries them out.
"""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from upstander_common.disk import flush, write_atomically
from upstander_common.formats.files import STAGING, STAGING_LOCK, check_unused
from upstander_common.formats.stored import Format, Stored

_JOURNAL = Path(STAGING, "journal.json")
_REPLACED = ".replaced"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class _Journal(Stored):
    FORMAT = Format.TRANSACTION
    changes: list[tuple[str, bool]]
    """Each path within the folder, and whether anything takes its place."""


class Transaction:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.changes: list[tuple[str, bool]] = []

    def replace(self, name: str | Path) -> Path:
        """Where to write the file or folder that will take this name. A folder keeps those of its
        files that the new one lacks.
        """
        self.changes.append((Path(name).as_posix(), True))
        staged = _staged(self.folder, len(self.changes) - 1, name)
        staged.parent.mkdir()
        return staged

    def remove(self, name: str | Path) -> None:
        self.changes.append((Path(name).as_posix(), False))

    def scratch(self) -> Path:
        """An empty private folder. After a crash, the next transaction deletes it."""
        (path := self.folder / STAGING / "scratch").mkdir()
        return path


@contextmanager
def transaction(folder: Path) -> Iterator[Transaction]:
    """Guarantee: all of the changes are made, in order, or none is. No name that is being replaced
    is ever missing. Transactions take turns and do not nest, so do slow work first.
    """
    with FileLock(folder / STAGING_LOCK):
        if (folder / _JOURNAL).exists():
            _apply(folder, _read(folder))
        _discard(folder / STAGING)
        (folder / STAGING).mkdir(mode=0o700)
        try:
            yield (change := Transaction(folder))
            _discard(folder / STAGING / "scratch")
            _flush_all(folder / STAGING)
            (journal := _Journal(changes=change.changes)).write(folder / _JOURNAL)
        except BaseException:
            (folder / _JOURNAL).unlink(missing_ok=True)
            _discard(folder / STAGING)
            raise
        flush(folder)
        _apply(folder, journal)


def finish(folder: Path) -> None:
    """For a reader: waits for a transaction that is being carried out, and completes or clears
    away a dead one. The folder may be a stranger's, so a link out of it is left to a writer.
    """
    if not os.path.exists(folder / STAGING):  # noqa: PTH110  (Path.exists raises on a long name)
        return
    patience = -1 if os.path.exists(folder / _JOURNAL) else 0  # noqa: PTH110
    with suppress(OSError), FileLock(folder / STAGING_LOCK, patience):
        if not (folder / _JOURNAL).exists():
            _discard(folder / STAGING)
            return
        journal = _read(folder)
        paths = [*(folder / name for name, _ in journal.changes), *folder.glob(f"{STAGING}/**/*")]
        if all(path.resolve().is_relative_to(folder.resolve()) for path in paths):
            _apply(folder, journal)


def finish_around(model: Path) -> None:
    """For a reader of a model's folder, which is changed alone or as a part of its site's."""
    finish(model)
    finish(model.absolute().parent)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """For an `--out`: yields an empty folder, whose contents reach `out` whole or not at all."""
    finish(out)
    check_unused(out)
    if out.exists():  # It may be a mount, or the current folder, and so cannot be replaced.
        with transaction(out) as change:
            yield (scratch := change.scratch())
            if not scratch.stat().st_mode & 0o077:
                out.chmod(0o700)
            for path in sorted(scratch.iterdir()):
                path.rename(change.replace(path.name))
        (out / STAGING_LOCK).unlink()
        return
    _discard(partial := out.with_name(f".{out.name}.partial"))
    partial.mkdir(parents=True)
    try:
        yield partial
        _flush_all(partial)
        partial.rename(out)
    finally:
        _discard(partial)
    flush(out.parent)


def _read(folder: Path) -> _Journal:
    journal = _Journal.read(folder / _JOURNAL)
    for name, _ in journal.changes:
        if Path(name).anchor or ".." in Path(name).parts or not Path(name).name:
            raise Format.TRANSACTION.damaged(
                folder / _JOURNAL, "it names a path outside its folder"
            )
    return journal


def _staged(folder: Path, number: int, name: str | Path) -> Path:
    return folder / STAGING / str(number) / Path(name).name


def _apply(folder: Path, journal: _Journal) -> None:
    """Each step may be repeated after a crash."""
    for number, (name, replaced) in enumerate(journal.changes):
        staged, target = _staged(folder, number, name), folder / name
        if not replaced:
            _discard(target)
        elif staged.exists() and not (staged / _REPLACED).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            _put(staged, target)
        if target.parent.exists():
            flush(target.parent)
    (folder / _JOURNAL).unlink()
    flush(folder / STAGING)
    _discard(folder / STAGING)


def _put(staged: Path, target: Path) -> None:
    if staged.is_dir() and target.exists():
        if _exchange(staged, target):
            return
    else:
        with suppress(OSError):  # The target may be on another disk.
            staged.replace(target)
            return
    if staged.is_file():
        write_atomically(target, staged.read_bytes(), staged.stat().st_mode & 0o777)
        return
    target.mkdir(exist_ok=True)
    for path in sorted(staged.iterdir()):
        _put(path, target / path.name)
    (target / _REPLACED).unlink(missing_ok=True)


def _exchange(staged: Path, target: Path) -> bool:
    """Two folders change places in one step, so that even a reader who may not write finds a
    whole one. Only Linux can, on most of its file systems, and Python has no call for it.
    """
    kept = {path.name for path in target.iterdir()} - {_REPLACED}
    if sys.platform != "linux" or target.is_symlink() or kept - {p.name for p in staged.iterdir()}:
        return False
    # The old folder takes this mark along, so that a second try does not change them back.
    (target / _REPLACED).touch()
    flush(target)
    paths = _AT_FDCWD, os.fsencode(staged), _AT_FDCWD, os.fsencode(target)
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(*paths, _RENAME_EXCHANGE) == 0)


def _flush_all(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        flush(path)


def _discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
