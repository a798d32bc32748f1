"""Corrections: the labels that moderators gave, which the site's next run trains on."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, true, update

from upstander_common.unit import author_unit, message_unit
from upstander_moderation.store.database import Database
from upstander_moderation.store.tables import corrections

_PAGE = 200
_C = corrections.c
_CURRENT = _C.current == true()
_LISTED = select(_C.id, _C.time, _C.text, _C.author, _C.labels, _C.writer).where(_CURRENT)


@dataclass(frozen=True)
class Correction:
    id: int
    time: str
    text: str
    author: str
    """A pseudonym, and empty unless the site's unit is the author."""
    labels: tuple[str, ...]
    """A moderator gives one. A bare "this is harmful" fits several, the likeliest first."""
    writer: str = ""

    @property
    def label(self) -> str:
        return self.labels[0]


def message_key(text: str) -> bytes:
    """What two texts share when training would take them for the same message."""
    return hashlib.sha256(message_unit(text).encode()).digest()


def folded(name: str | None) -> str:
    """What two spellings of a person's name share."""
    return author_unit((name or "").replace("\0", " "))


def writer_of(name: str | None) -> str:
    """What finds a person's rows when they ask to be erased, whatever the privacy unit."""
    name = folded(name)
    return name and hashlib.sha256(f"writer:{name}".encode()).hexdigest()[:32]


class Store:
    """Where several corrections are of one message, the newest counts."""

    def __init__(self, folder: Path) -> None:
        self.database = Database.of(folder)

    def put(self, text: str, labels: Sequence[str], author: str = "", name: str = "") -> Correction:
        """Replaces the message's earlier corrections, unless the last is just the more exact."""
        row = _row(text, labels, author, writer_of(name))
        same = _matching(row, "message", "author")
        with self.database.write() as connection:
            last = connection.execute(_LISTED.where(*same).order_by(_C.id.desc())).first()
            if last and set(json.loads(last.labels)) < set(labels):
                return _correction(last)
            connection.execute(delete(corrections).where(*same))
            added = insert(corrections).returning(*_LISTED.selected_columns)
            return _correction(connection.execute(added, row).one())

    def newest(self, limit: int, before: int | None = None) -> list[Correction]:
        query = _LISTED.where(_C.id < (before or 2**63 - 1)).order_by(_C.id.desc()).limit(limit)
        with self.database.read() as connection:
            return list(map(_correction, connection.execute(query)))

    def __iter__(self) -> Iterator[Correction]:
        """Newest first, a page at a time, so that a slow reader never locks a writer out."""
        before = None
        while self.database.exists and (page := self.newest(_PAGE, before)):
            yield from page
            before = page[-1].id

    def count(self) -> int:
        with self.database.read() as connection:
            return connection.execute(select(func.count()).where(_CURRENT)).scalar_one()

    def delete(self, number: int) -> int:
        """Those that it had replaced go too, so that no undo can bring one back."""
        if not 0 < number < 2**63:
            return 0
        with self.database.write(create=False) as connection:
            row = connection.execute(select(corrections).where(_CURRENT, _C.id == number)).first()
            if row:
                connection.execute(delete(corrections).where(*_copies(row._mapping)))
        return int(row is not None)

    def delete_all(self) -> int:
        """Like `delete`, returns how many went."""
        with self.database.write(create=False) as connection:
            count = remove(connection, true())
        self.database.scrub()
        return count


def written_by(name: str, pseudonym: str) -> ColumnElement[bool]:
    """A correction of format 1 has a pseudonym at most."""
    by_name = (_C.writer == writer_of(name)) & (_C.writer != "")
    return by_name | (_C.author == pseudonym) if pseudonym else by_name


def remove(connection: Connection, condition: ColumnElement[bool]) -> int:
    gone = connection.execute(delete(corrections).where(condition).returning(_C.current))
    return sum(gone.scalars())


def record(
    connection: Connection, action: int, text: str, label: str, author: str, writer: str
) -> None:
    """A decision's correction. It hides those of the very same text, until it is undone."""
    row = _row(text, [label], author, writer)
    connection.execute(update(corrections).where(*_copies(row)).values(current=False))
    connection.execute(insert(corrections), row | {"action": action})


def withdraw(connection: Connection, action: int) -> None:
    taken = delete(corrections).where(_C.action == action).returning(corrections)
    for row in connection.execute(taken).all():
        newest = connection.scalar(select(func.max(_C.id)).where(*_copies(row._mapping)))
        connection.execute(update(corrections).where(_C.id == newest).values(current=True))


def _row(text: str, labels: Sequence[str], author: str, writer: str) -> dict[str, object]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "text": text,
        "author": author,
        "labels": json.dumps(list(labels)),
        "message": message_key(text),
        "writer": writer,
        "current": True,
    }


def _matching(row: Any, *names: str) -> list[ColumnElement[bool]]:
    return [_C[name] == row[name] for name in names]


def _copies(row: Any) -> list[ColumnElement[bool]]:
    # The added nothing keeps SQLite off the writers' index, where all that have none are alike.
    return [*_matching(row, "message", "author", "text"), _C.writer + "" == row["writer"]]


def _correction(row: Sequence[Any]) -> Correction:
    number, time, text, author, labels, writer = row
    return Correction(number, time, text, author, tuple(json.loads(labels)), writer)
