"""Corrections: the labels that moderators gave, which teach the site's models."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    bindparam,
    delete,
    func,
    insert,
    select,
    true,
    update,
)

from upstander_common.task import usually_harmless
from upstander_detector.model.starters import LABELS as STARTER_LABELS
from upstander_moderation.store import audit
from upstander_moderation.store.database import Database
from upstander_moderation.store.marks import Keys, message_key, writer_of
from upstander_moderation.store.tables import corrections

_PAGE = 200
_C = corrections.c
_CURRENT = _C.current == true()
_ABOUT = _C["id", "time", "text", "author", "writer", "chance"]
_LISTED = select(*_ABOUT, _C.labels).where(_CURRENT)
_TRAINABLE = select(*_ABOUT, _C.run_labels).where(_C.run_labels.is_not(None))
_LAST_LABELS = select(_C.labels).where(_C.message == bindparam("key"))
_LAST_LABELS = _LAST_LABELS.order_by(_C.id.desc()).limit(1)
_COPY = ("message", "author", "text", "writer")


@dataclass(frozen=True)
class Correction:
    id: int
    time: str
    text: str
    author: str
    """A pseudonym, and empty unless the site's unit is the author."""
    labels: tuple[str, ...]
    """The message has any one of them. Their order says nothing."""
    writer: str = ""
    chance: float | None = None
    """How likely the queue was to show this message to a moderator. None if it had no part."""

    @property
    def label(self) -> str:
        return self.labels[0]


class Store:
    """Where several corrections are of one message, the newest counts."""

    def __init__(self, folder: Path) -> None:
        self.database = Database.of(folder)

    def put(
        self, text: str, labels: Sequence[str], author: str = "", name: str = "", space: str = ""
    ) -> Correction:
        """Replaces the message's earlier corrections, unless the last is just the more exact."""
        with self.database.write() as connection:
            keys = self.database.keys()
            row = new_row(text, labels, labels, author, keys.seal(writer_of(name)), space)
            same = [_C.message == row["message"], _C.author == author]
            last = connection.execute(_TRAINABLE.where(*same).order_by(_C.id.desc())).first()
            if last and set(json.loads(last.run_labels)) < set(labels):
                return _correction(last, keys)
            connection.execute(delete(corrections).where(*same))
            added = insert(corrections).returning(*_LISTED.selected_columns)
            return _correction(connection.execute(added, row).one(), keys)

    def newest(self, limit: int, before: int | None = None) -> list[Correction]:
        return self._page(_LISTED, limit, before)

    def __iter__(self) -> Iterator[Correction]:
        """All of them, newest first. They may teach only what stays at the site."""
        return self._all(_LISTED)

    def for_training(self, labels: Sequence[str] = ()) -> list[Correction]:
        """Those that may enter a run, newest first, as if the others had never been made.

        Guarantee: nothing that the site fitted picked them, by the rule in `queue/selection.py`.
        Its model suggests among the harmful labels, so a decision in the queue stands for all of
        the site's `labels` on its side. Which are harmless goes by their names, since a model's
        own list is the server's to write, and the site's messages choose among models.
        """
        harmless = {*usually_harmless(labels)}
        harmful = {*labels} - harmless

        def widened(label: str, decided: bool) -> set[str]:
            by_starter = label in STARTER_LABELS and label not in labels
            if not (harmless and (by_starter or (decided and label in labels))):
                return {label}
            return harmless if usually_harmless([label]) else harmful

        def for_run(found: Correction) -> Correction:
            sets = (widened(label, found.chance is not None) for label in found.labels)
            return replace(found, labels=tuple(sorted(set[str]().union(*sets))))

        return list(map(for_run, self._all(_TRAINABLE)))

    def count(self) -> int:
        with self.database.read() as connection:
            return connection.execute(select(func.count()).where(_CURRENT)).scalar_one()

    def delete(self, number: int, by: str = audit.COMMAND_LINE) -> int:
        """Those that it had replaced go too, so that no undo can bring one back."""
        if not 0 < number < 2**63:
            return 0
        with self.database.write(create=False) as connection:
            row = connection.execute(select(corrections).where(_CURRENT, _C.id == number)).first()
            if row:
                connection.execute(delete(corrections).where(*_copies()), _copy(row._mapping))
                audit.record(connection, by, "deleted corrections", f"correction {number}")
        return int(row is not None)

    def delete_all(self, by: str = audit.COMMAND_LINE) -> int:
        """Like `delete`, returns how many went."""
        with self.database.write(create=False) as connection:
            count = remove(connection, true())
            audit.record(connection, by, "deleted corrections", f"all {count:,}")
        self.database.scrub()
        return count

    def _all(self, query: Select[Any]) -> Iterator[Correction]:
        """A page at a time, so that a slow reader never locks a writer out."""
        before = None
        while self.database.exists and (page := self._page(query, _PAGE, before)):
            yield from page
            before = page[-1].id

    def _page(self, query: Select[Any], limit: int, before: int | None) -> list[Correction]:
        query = query.where(_C.id < (before or 2**63 - 1)).order_by(_C.id.desc()).limit(limit)
        with self.database.read() as connection:
            keys = self.database.keys()
            return [_correction(row, keys) for row in connection.execute(query)]


def new_row(
    text: str,
    labels: Sequence[str],
    run_labels: Sequence[str] | None,
    author: str,
    writer: str,
    space: str,
) -> dict[str, Any]:
    """`run_labels` are what a run trains on, or None if it may not. `writer` is sealed."""
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "text": text,
        "author": author,
        "labels": json.dumps(sorted(labels)),
        "run_labels": run_labels and json.dumps(sorted(run_labels)),
        "message": message_key(text),
        "writer": writer,
        "space": space,
        "current": True,
    }


def is_cleared(connection: Connection, text: str, harmless: Collection[str]) -> bool:
    """Whether the last moderator to judge these words, whoever wrote them, found them harmless."""
    labels = connection.scalar(_LAST_LABELS, {"key": message_key(text)})
    return labels is not None and set(json.loads(labels)) <= set(harmless)


def remove(connection: Connection, condition: ColumnElement[bool]) -> int:
    gone = connection.execute(delete(corrections).where(condition).returning(_C.current))
    return sum(gone.scalars())


def record(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    """Decisions' corrections. Each hides those of the very same text, until it is undone."""
    connection.execute(insert(corrections), rows)
    _show_newest(connection, rows)


def withdraw(connection: Connection, actions: Sequence[int]) -> None:
    taken = delete(corrections).where(_C.action.in_(actions)).returning(*_C[_COPY])
    _show_newest(connection, connection.execute(taken).mappings().all())


def _show_newest(connection: Connection, rows: Sequence[Mapping[Any, Any]]) -> None:
    if copies := list({tuple(copy.values()): copy for copy in map(_copy, rows)}.values()):
        others = corrections.alias()
        newest = select(func.max(others.c.id)).where(*_copies(others.c)).scalar_subquery()
        shown = update(corrections).where(*_copies()).values(current=_C.id == newest)
        connection.execute(shown, copies)


def _copies(columns: Any = _C) -> list[ColumnElement[bool]]:
    # The added nothing keeps SQLite off the writers' index, where all that have none are alike.
    compared = [*columns[_COPY[:-1]], columns.writer + ""]
    return [c == bindparam(f"same_{name}") for c, name in zip(compared, _COPY, strict=True)]


def _copy(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {f"same_{name}": row[name] for name in _COPY}


def _correction(row: Sequence[Any], keys: Keys) -> Correction:
    number, time, text, author, writer, chance, labels = row
    return Correction(
        number, time, text, author, tuple(json.loads(labels)), keys.open(writer), chance
    )
