"""Transactions on a folder's database, which is brought up to date when it is first used."""

import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal, Self

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    StaticPool,
    create_engine,
    delete,
    insert,
    inspect,
)
from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_moderation.store.marks import Keys
from upstander_moderation.store.tables import settings

FEEDBACK = "feedback.sqlite"
MOVED = "feedback.moved.sqlite"
LOCATION = "database.toml"
FORMAT = Format.QUEUE.version

_OLDEST_SQLITE = (3, 35)
_PATIENCE_SECONDS = 60
# Less than the others will wait, so that they outlast a writer whose machine has vanished.
_SILENCE_SECONDS = 30
_PROBE = "." * 65_536
_WRITERS_LOCK = int.from_bytes(b"upstand")
_SQLITE_SETUP = (
    "PRAGMA foreign_keys = ON",
    # Otherwise deleted text would stay in the file's free pages.
    "PRAGMA secure_delete = ON",
    # The journal stays the default, which goes with each commit: a write-ahead log would keep
    # deleted text. Its removal is the commit, so that too must reach the disk.
    "PRAGMA synchronous = EXTRA",
    "PRAGMA mmap_size = 2000000000",
)
_BEGIN = {
    ("sqlite", "read"): (*_SQLITE_SETUP, "BEGIN"),
    ("sqlite", "write"): (*_SQLITE_SETUP, "BEGIN IMMEDIATE"),
    ("postgresql", "read"): ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",),
    ("postgresql", "write"): (
        # At any stricter level, a writer would not see what was done while it waited for its turn.
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL lock_timeout = '{_PATIENCE_SECONDS}s'; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{_SILENCE_SECONDS}s'",
        f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})",
    ),
}
# Alembic keeps the migration that is running in a global.
_migrating = threading.Lock()
_emptiness = threading.RLock()


class StoreError(UpstanderError):
    """The fault is the database's, and not the caller's."""


class Location(Stored):
    FORMAT = Format.DATABASE
    url: str


def parse_url(url: str) -> URL:
    """The refusal does not quote it, since it may hold a password."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = URL.create("")
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql")
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=str(Path(str(parsed.database)).absolute()))
    raise UpstanderError(
        "the database's URL must be like postgresql://USER@HOST/NAME, or sqlite:///FILE."
    )


class Database:
    """Guarantee: writers take turns, in any number of processes, and a commit is on the disk.

    A SQLite file appears with the first write, so a service that stores nothing leaves nothing.
    """

    def __init__(self, folder: Path, url: URL | None = None) -> None:
        """With no `url`, the folder's own file."""
        url = url or URL.create("sqlite", database=str(folder / FEEDBACK))
        self.folder, self.url = folder, url
        self.path = Path(str(url.database)) if url.drivername == "sqlite" else None
        self._turn, self._current = threading.RLock(), -1
        if self.path:
            if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
                raise StoreError(
                    f"the queue needs SQLite 3.35 or later, and this Python has "
                    f"{sqlite3.sqlite_version}. Upgrade it, or give --database a PostgreSQL URL."
                )
            # With no pool, a file that was restored or replaced is the one that is used.
            options = {"timeout": _PATIENCE_SECONDS, "isolation_level": None}
            self._engine = create_engine(url, poolclass=NullPool, connect_args=options)
        else:
            self._engine = create_engine(
                url.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                connect_args={
                    "connect_timeout": 10,
                    "keepalives_idle": 10,
                    "tcp_user_timeout": 1_000 * _SILENCE_SECONDS,
                    # A prepared plan would treat a rare word or name like a common one.
                    "prepare_threshold": None,
                },
                client_encoding="utf8",
            )
        weakref.finalize(self, self._engine.dispose)

    @classmethod
    def of(cls, folder: Path) -> Self:
        if (folder / LOCATION).exists():
            return cls(folder, parse_url(Location.read(folder / LOCATION).url))
        return cls(folder)

    def __str__(self) -> str:
        return str(self.path or self.url.difference_update_query(["password"]))

    @property
    def exists(self) -> bool:
        return self.path is None or self.path.exists()

    def keys(self) -> Keys:
        """Read afresh, since another process or a restore may have added one."""
        return Keys(self.folder)

    def check(self) -> None:
        """Raises unless a change of some size could be stored now. It leaves nothing behind."""
        if self.exists:
            with self.write() as connection:
                connection.execute(insert(settings), {"name": "probe", "value": _PROBE})
                connection.execute(delete(settings).where(settings.c.name == "probe"))
            return
        nearest = next(folder for folder in Path(str(self.path)).parents if folder.exists())
        with self._explained(), tempfile.TemporaryFile("w", dir=nearest) as file:
            file.write(_PROBE)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view."""
        with self._explained():
            if not self.exists:
                with _emptiness, _transaction(_empty(), "read") as connection:
                    yield connection
                return
            self._bring_up_to_date()
            with _transaction(self._engine, "read") as connection:
                yield connection

    @contextmanager
    def write(self, create: bool = True) -> Iterator[Connection]:
        """Without `create`, a missing file stays missing, and the change is made to nothing."""
        with self._explained(), self._turn:
            if self.path and not self.exists:
                if not create:
                    with _emptiness, _empty().connect() as connection:
                        connection.exec_driver_sql("BEGIN")
                        yield connection
                    return
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
                self._current = -1
            self._bring_up_to_date()
            with _transaction(self._engine, "write") as connection:
                yield connection

    def scrub(self, thoroughly: bool = True) -> None:
        """Drops deleted words from the search index. A thorough scrub rewrites the whole file,
        since a page that was once split can still hold a copy of a row that has left it.
        """
        if not self.exists:
            return
        if self.path:
            with self.write() as connection:
                connection.exec_driver_sql("INSERT INTO search (search) VALUES ('optimize')")
        if thoroughly:
            with self._explained(), self._engine.connect() as connection:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                connection.exec_driver_sql("VACUUM" if self.path else "VACUUM (ANALYZE)")

    def _bring_up_to_date(self) -> None:
        # A file can be replaced by an older one, or be one that another process has only touched.
        file = self.path.stat().st_ino if self.path else 0
        if self._current == file:
            return
        with _transaction(self._engine, "read") as connection:
            found = _format(connection)
        try:
            Format.QUEUE.check(found, self)
        except UpstanderError as error:
            raise StoreError(str(error)) from None
        if found < FORMAT:
            with _transaction(self._engine, "write") as connection:
                _migrate(connection, self.keys())
        self._current = file

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            advice = (
                "Check the folder's permissions and free space, or restore the file."
                if self.path
                else "Check that the server is running, and the URL's user, password and name."
            )
            raise StoreError(f"{self} cannot be used ({_cause(error)}). {advice}") from None


@cache
def _empty() -> Engine:
    """What stands in for a file that does not exist yet. Nothing is ever committed to it."""
    options = {"check_same_thread": False, "isolation_level": None}
    engine = create_engine("sqlite://", poolclass=StaticPool, connect_args=options)
    with _transaction(engine, "write") as connection:
        _migrate(connection, None)
    return engine


@contextmanager
def _transaction(engine: Engine, purpose: Literal["read", "write"]) -> Iterator[Connection]:
    with engine.begin() as connection:
        for statement in _BEGIN[engine.dialect.name, purpose]:
            connection.exec_driver_sql(statement)
        yield connection


def _format(connection: Connection) -> int:
    if connection.dialect.name == "sqlite":
        return int(connection.exec_driver_sql("PRAGMA user_version").scalar_one())
    if not inspect(connection).has_table("alembic_version"):
        return 0
    revision = connection.exec_driver_sql("SELECT max(version_num) FROM alembic_version").scalar()
    if not str(revision).isdecimal():
        raise StoreError("that database is another program's. Give Upstander one of its own.")
    return int(str(revision))


def _migrate(connection: Connection, keys: Keys | None) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(
        attributes={"connection": connection, "keys": keys, "found": _format(connection)}
    )
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    with _migrating:
        command.upgrade(config, str(FORMAT))
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT}")


def _cause(error: Exception) -> str:
    """A database's own words can quote a message, except where it could not even be reached."""
    if isinstance(error, DBAPIError) and error.orig:
        if error.statement is None and not hasattr(error.orig, "sqlite_errorname"):
            return str(error.orig).partition("\n")[0]
        return str(getattr(error.orig, "sqlite_errorname", type(error.orig).__name__))
    return getattr(error, "strerror", None) or type(error).__name__
