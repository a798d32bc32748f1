"""What the frozen layers make of each window, kept on the site's disk."""

import hashlib
import sqlite3
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from upstander_common.formats.folders import CACHE_GIGABYTES
from upstander_detector.torch.member import Member

_FORMAT = 3
_PAGE_BYTES = 16_384
_EVICTED_AT_ONCE = 16


class FeatureCache:
    """As private as the text. Safe to delete between runs; with no path it is held in memory.

    Past its limit the oldest entries go, and are worked out again when they are needed.
    """

    def __init__(
        self, path: Path | None, gigabytes: float = CACHE_GIGABYTES, tables_in_memory: bool = False
    ) -> None:
        self.folder = None if path is None or tables_in_memory else path.parent
        """Where a run keeps its own tables of features."""
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(0o600)
        self._used: set[bytes] = set()
        self._most_pages = gigabytes * 1e9 / _PAGE_BYTES
        self._database = sqlite3.connect(path or ":memory:", timeout=600, check_same_thread=False)
        self._database.executescript(
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB NOT NULL)"
        )

    def pooled(self, member: Member, text: str) -> Tensor | None:
        return self._get(_key(member, "pooled", text), torch.float32)

    def prefix(self, member: Member, text: str) -> Tensor | None:
        values = self._get(_key(member, "prefix", text), torch.float16)
        return None if values is None else values.view(-1, member.encoder.widths[member.cut])

    def has_prefix(self, member: Member, text: str) -> bool:
        query = "SELECT 1 FROM features WHERE key = ?"
        key = _key(member, "prefix", text)
        if found := bool(self._database.execute(query, (key,)).fetchone()):
            self._used.add(key)
        return found

    def put(self, member: Member, entries: Iterable[tuple[str, Tensor, Tensor | None]]) -> None:
        rows = []
        for text, pooled, prefix in entries:
            rows.append((_key(member, "pooled", text), pooled.cpu().numpy().tobytes()))
            if prefix is not None:
                rows.append((_key(member, "prefix", text), prefix.half().cpu().numpy().tobytes()))
        self._used.update(key for key, _ in rows)
        with self._database as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            oldest = f"SELECT rowid FROM features ORDER BY rowid LIMIT {_EVICTED_AT_ONCE}"
            while self._pages() > self._most_pages:
                if not database.execute(f"DELETE FROM features WHERE rowid IN ({oldest})").rowcount:
                    break

    def drop_unused(self) -> None:
        """Guarantee: the file then holds no byte of an entry that this object has not read or
        written. So the features of a row that has left the site's data leave too.
        """
        with self._database as database:
            keys = database.execute("SELECT key FROM features")
            unused = [row for row in keys if row[0] not in self._used]
            database.executemany("DELETE FROM features WHERE key = ?", unused)
        if unused or database.execute("PRAGMA freelist_count").fetchone()[0]:
            database.execute("VACUUM")

    def _pages(self) -> int:
        query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        return int(self._database.execute(query).fetchone()[0])

    def _get(self, key: bytes, dtype: torch.dtype) -> Tensor | None:
        row = self._database.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone()
        if row is None:
            return None
        self._used.add(key)
        return torch.frombuffer(bytearray(row[0]), dtype=dtype)


def _key(member: Member, kind: str, text: str) -> bytes:
    return hashlib.sha256(f"{_FORMAT} {member.cache_keys[kind]} {kind} {text}".encode()).digest()
