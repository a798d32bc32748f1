"""Format 2: the queue, the team, and a correction for each decision."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Double, Integer, LargeBinary, Text

revision = "2"
down_revision = "1"

_ID = BigInteger().with_variant(Integer, "sqlite")
_RANK = ("status", "priority DESC", "id")
_INDEXES: dict[str, dict[str, tuple[str, ...]]] = {
    "corrections": {
        "current": ("current", "id"),
        "message": ("message", "author"),
        "writer": ("writer",),
        "action": ("action",),
    },
    "messages": {
        "thread": ("thread", "written", "id"),
        "age": ("kept", "received"),
        "writer": ("writer",),
    },
    "items": {
        "urgency": _RANK,
        **{name: (name, *_RANK) for name in ("label", "author", "target", "thread")},
        "changed": ("status", "changed"),
        "pattern": ("target", "harmful", "author", "written"),
    },
    "actions": {"item": ("item",)},
    "targets": {"messages": ("messages", "last")},
    "deliveries": {"due": ("due",), "item": ("item", "id")},
}
_SEARCH = {
    "sqlite": (
        "CREATE VIRTUAL TABLE search USING fts5"
        "(text, content=messages, content_rowid=id, detail=none, columnsize=0)",
        "CREATE TRIGGER search_insert AFTER INSERT ON messages BEGIN "
        "INSERT INTO search (rowid, text) VALUES (new.id, new.text); END",
        "CREATE TRIGGER search_delete AFTER DELETE ON messages BEGIN "
        "INSERT INTO search (search, rowid, text) VALUES ('delete', old.id, old.text); END",
    ),
    "postgresql": (
        "ALTER TABLE messages ADD search tsvector "
        "GENERATED ALWAYS AS (strip(to_tsvector('simple', text))) STORED",
        "CREATE INDEX messages_search ON messages USING gin (search)",
    ),
}


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    _corrections(dialect)
    _queue()
    _team()
    for table, indexes in _INDEXES.items():
        for name, columns in indexes.items():
            op.create_index(f"{table}_{name}", table, [sa.text(column) for column in columns])
    op.create_index("messages_identity", "messages", ["identity"], unique=True)
    for statement in _SEARCH[dialect]:
        op.execute(statement)


def _corrections(dialect: str) -> None:
    """Format 1 allowed one row for a message, and SQLite drops that rule only with its table."""
    added: list[sa.Column[Any]] = [
        sa.Column("writer", Text, nullable=False, server_default=""),
        sa.Column("current", Boolean, nullable=False, server_default=sa.true()),
        sa.Column("action", _ID),
    ]
    if dialect == "postgresql":
        for column in added:
            op.add_column("corrections", column)
        return
    op.rename_table("corrections", "earlier")
    kept = _required(time=Text, text=Text, author=Text, labels=Text, message=LargeBinary)
    _numbered("corrections", *kept, *added)
    op.execute(
        "INSERT INTO sqlite_sequence SELECT 'corrections', seq FROM sqlite_sequence "
        "WHERE name = 'earlier'"
    )
    op.execute("INSERT INTO corrections SELECT *, '', 1, NULL FROM earlier")
    op.drop_table("earlier")


def _queue() -> None:
    _numbered(
        "messages",
        *_required(text=Text, verdict=JSON, written=Double, received=Double),
        *_required(writer=Text, kept=Boolean),
        *_optional(identity=LargeBinary, external_id=Text, author=Text, target=Text),
        *_optional(thread=Text, url=Text, time=Text, author_name=Text, original=Text),
    )
    op.create_table(
        "items",
        sa.Column("id", _ID, _owner("messages.id"), primary_key=True, autoincrement=False),
        *_required(status=Text, base=Double, priority=Double, harmful=Boolean, sampled=Boolean),
        *_required(verdict=Text, suggested=Text, label=Text, written=Double, changed=Double),
        *_optional(author=Text, target=Text, thread=Text),
    )
    _numbered(
        "actions",
        sa.Column("item", _ID, _owner("items.id"), nullable=False),
        *_required(kind=Text, moderator=Text, time=Double),
        *_optional(label=Text, request=Text),
    )
    _keyed("counts", "status", *_required(size=BigInteger))
    _keyed(
        "targets", "name", *_required(messages=Integer, authors=Integer, first=Double, last=Double)
    )
    _numbered(
        "deliveries",
        *_required(item=_ID, event=Text, body=Text, created=Double, due=Double, attempts=Integer),
        *_optional(problem=Text),
    )
    _keyed("settings", "name", *_required(value=JSON))


def _team() -> None:
    _keyed("seats", "seat", *_required(moderator=Text, until=Double, sharing=Boolean))
    op.create_table(
        "holds",
        sa.Column("item", _ID, _owner("items.id"), primary_key=True, autoincrement=False),
        sa.Column("seat", Text, _owner("seats.seat"), nullable=False),
    )
    _keyed("accounts", "name", *_required(kind=Text, hash=Text, created=Double))
    account = sa.Column("name", Text, _owner("accounts.name"), nullable=False)
    _keyed("sessions", "digest", account, *_required(until=Double))
    _numbered("guesses", *_required(name=Text, address=Text, time=Double))


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _numbered(name: str, *columns: sa.Column[Any]) -> None:
    number = sa.Column("id", _ID, primary_key=True)
    op.create_table(name, number, *columns, sqlite_autoincrement=True)


def _keyed(name: str, key: str, *columns: sa.Column[Any]) -> None:
    op.create_table(name, sa.Column(key, Text, primary_key=True), *columns)


def _owner(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")
