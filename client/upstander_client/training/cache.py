"""What the frozen layers make of each window, kept on the site's disk."""

import hashlib
import sqlite3
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from upstander_client.model.member import Member

_FORMAT = 1


class FeatureCache:
    """As private as the text. Safe to delete between runs; with no path it is held in memory."""

    def __init__(self, path: Path | None) -> None:
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(path or ":memory:", timeout=600, check_same_thread=False)
        self._database.executescript(
            "PRAGMA page_size = 16384; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB NOT NULL)"
        )

    def pooled(self, member: Member, window: str) -> Tensor | None:
        return self._get(_key(member, "pooled", window), torch.float32)

    def prefix(self, member: Member, window: str) -> Tensor:
        values = self._get(_key(member, "prefix", window), torch.float16)
        if values is None:
            raise LookupError("the feature cache lost an entry")
        return values.view(-1, member.encoder.widths[member.cut])

    def has_prefix(self, member: Member, window: str) -> bool:
        query = "SELECT 1 FROM features WHERE key = ?"
        return bool(self._database.execute(query, (_key(member, "prefix", window),)).fetchone())

    def put(self, member: Member, entries: Iterable[tuple[str, Tensor, Tensor | None]]) -> None:
        rows = []
        for window, pooled, prefix in entries:
            rows.append((_key(member, "pooled", window), pooled.cpu().numpy().tobytes()))
            if prefix is not None:
                rows.append((_key(member, "prefix", window), prefix.half().cpu().numpy().tobytes()))
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    def _get(self, key: bytes, dtype: torch.dtype) -> Tensor | None:
        row = self._database.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone()
        return torch.frombuffer(bytearray(row[0]), dtype=dtype) if row else None


def _key(member: Member, kind: str, window: str) -> bytes:
    return hashlib.sha256(f"{_FORMAT} {member.cache_key} {kind} {window}".encode()).digest()
