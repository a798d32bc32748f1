"""A safetensors file, read some rows at a time. The library's map keeps all that it touches."""

import json
import math
import os
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DTYPES = {"F32": "<f4", "F16": "<f2"}


class TensorFile:
    """It stays open, so the file may be replaced meanwhile. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._file, self._lock = path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)
        size = path.stat().st_size
        self._start = 8 + int.from_bytes(self._read(0, 8), "little")
        self._entries = json.loads(self._read(8, min(self._start, size) - 8))
        self._entries.pop("__metadata__", None)
        if self._start + max(entry["data_offsets"][1] for entry in self._entries.values()) > size:
            raise ValueError(f"{path.name} is cut short")
        self.shapes = {name: tuple(entry["shape"]) for name, entry in self._entries.items()}
        self.dtypes: dict[str, str] = {name: e["dtype"] for name, e in self._entries.items()}

    def rows(self, name: str, rows: slice) -> NDArray[np.float32]:
        (count, *shape), dtype = self.shapes[name], np.dtype(DTYPES[self.dtypes[name]])
        (first, end, _), row = rows.indices(count), math.prod(shape) * dtype.itemsize
        at = self._start + self._entries[name]["data_offsets"][0] + first * row
        values = np.frombuffer(self._read(at, (end - first) * row), dtype)
        return values.astype(np.float32).reshape(-1, *shape)

    def _read(self, at: int, size: int) -> bytes:
        # Forked processes share a file's position, so where they can exist it is not used.
        if sys.platform != "win32":
            return os.pread(self._file.fileno(), size, at)
        with self._lock:
            self._file.seek(at)
            return self._file.read(size)
