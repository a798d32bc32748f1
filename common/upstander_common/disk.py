"""One file, written so that a crash leaves the old one or the new one."""

import os
from pathlib import Path


def write_atomically(path: Path, data: bytes, mode: int = 0o644, old: Path | None = None) -> None:
    """With `old`, the file that is replaced moves there, but only once the new one is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    if old and path.exists():
        path.replace(old)
    partial.replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    """A file's bytes, or a folder's names, now survive a power cut."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder, and journals its names.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
