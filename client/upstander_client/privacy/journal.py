"""The ledger's storage: an append-only SQLite table whose entries are chained by a hash."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from upstander_client.privacy.witness import REMEDY
from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format

FORMAT = Format.LEDGER.version

_SCHEMA = f"""
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE seal (digest BLOB NOT NULL);
CREATE TABLE last_update (request TEXT NOT NULL, data BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
"""


class DamagedError(UpstanderError):
    """The file is missing, or is not what was written."""


@dataclass(frozen=True)
class Entry:
    time: str
    kind: str
    body: dict[str, Any]
    data: bytes


class Journal:
    """Guarantee: when `append` returns, the entry survives a crash or a power cut.

    The seal shows up a changed or missing entry. The witness shows up an old copy.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise self._unusable("is missing")
        with self._guarded():
            uri = f"{path.resolve().as_uri()}?mode=rw"
            self._database = sqlite3.connect(uri, uri=True, timeout=60, check_same_thread=False)
            self._database.execute("PRAGMA synchronous = EXTRA")
            self._database.execute("PRAGMA fullfsync = ON")
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            self.version = Format.LEDGER.check(found, path)
            with self._database:
                self._database.execute("BEGIN")
                query = "SELECT time, kind, body, data FROM entries ORDER BY id"
                rows = self._database.execute(query).fetchall()
                seals = self._database.execute("SELECT digest FROM seal").fetchall()
            self._seal = b""
            for row in rows:
                self._seal = _chained(self._seal, *row)
            if seals != [(self._seal,)] or not rows:
                raise self._unusable("is damaged: its entries do not match their seal")
            self.entries = [Entry(t, kind, json.loads(body), data) for t, kind, body, data in rows]

    @staticmethod
    def create(path: Path, kind: str, data: bytes) -> None:
        """A new journal with its first entry. An existing file is never replaced."""
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        row = (_now(), kind, "{}", data)
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?)", row)
            database.execute("INSERT INTO seal VALUES (?)", (_chained(b"", *row),))

    def append(self, kind: str, body: Mapping[str, Any], data: bytes = b"") -> Entry:
        row = (_now(), kind, json.dumps(body), data)
        seal = _chained(self._seal, *row)
        with self._guarded(), self._database:
            if not self.path.is_file():
                raise self._unusable("is missing")
            query = "UPDATE seal SET digest = ? WHERE digest = ?"
            if self._database.execute(query, (seal, self._seal)).rowcount != 1:
                raise UpstanderError(f"{self.path} was changed by another program. Stopping.")
            self._database.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?)", row)
            if self.version < FORMAT:
                self._database.execute(f"PRAGMA user_version = {FORMAT}")
        self._seal, self.version = seal, FORMAT
        self.entries.append(Entry(row[0], kind, dict(body), data))
        return self.entries[-1]

    def keep_update(self, request: str, data: bytes) -> None:
        with self._guarded(), self._database:
            self._database.execute("DELETE FROM last_update")
            self._database.execute("INSERT INTO last_update VALUES (?, ?)", (request, data))

    def last_update(self) -> tuple[str, bytes]:
        with self._guarded():
            row = self._database.execute("SELECT request, data FROM last_update").fetchone()
        return (str(row[0]), bytes(row[1])) if row else ("", b"")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, TypeError, AttributeError, UnicodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_BUSY")):
                raise UpstanderError(
                    f"the ledger {self.path} cannot be written ({error}), so nothing was sent. "
                    "Check the disk's free space and the file's permissions."
                ) from None
            raise self._unusable(f"is damaged: {error}") from None

    def _unusable(self, problem: str) -> DamagedError:
        return DamagedError(
            f"the privacy ledger {self.path} {problem}. Without it this site cannot know what it "
            f"has spent, and it will not start again from zero. {REMEDY}"
        )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _chained(previous: bytes, time: str, kind: str, body: str, data: bytes) -> bytes:
    return hashlib.sha256(previous + f"{time}\n{kind}\n{body}\n".encode() + data).digest()
