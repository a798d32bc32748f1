"""Format 3: sources, edits, groups, cases, leads, alerts, and what may enter a run."""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from sqlalchemy import JSON, BigInteger, Boolean, Double, Integer, Text

from upstander_moderation.store.marks import folded, listed
from upstander_moderation.store.search import terms_of

revision = "3"
down_revision = "2"

_ID = BigInteger().with_variant(Integer, "sqlite")
_ROWS_AT_ONCE = 1_000
_DANGERS = {"threat": 0.5, "self_harm": 0.35}
_INDEXES: dict[str, dict[str, tuple[str, ...]]] = {
    "messages": {
        "thread": ("thread", "space", "written", "id"),
        "age": ("kept", "since"),
        "aimed": ("aimed_at", "space", "written"),
    },
    "items": {
        "pattern": ("target", "space", "harmful", "author", "written"),
        "group": ("group_id", "status", "priority DESC", "id"),
        "case": ("case_id",),
    },
    "context": {"message": ("message",), "pile": ("target", "space")},
    "actions": {"batch": ("batch",)},
    "targets": {"messages": ("messages", "last")},
}
_OLD_SEARCH = {
    "sqlite": ("DROP TRIGGER search_insert", "DROP TRIGGER search_delete", "DROP TABLE search"),
    "postgresql": ("ALTER TABLE messages DROP search",),
}
_ADD = "INSERT INTO search (rowid, terms) VALUES (new.id, new.terms);"
_DROP = "INSERT INTO search (search, rowid, terms) VALUES ('delete', old.id, old.terms);"
_SEARCH = {
    "sqlite": (
        "CREATE VIRTUAL TABLE search USING fts5"
        "(terms, content=messages, content_rowid=id, detail=none, columnsize=0, tokenize=ascii)",
        "INSERT INTO search (search) VALUES ('rebuild')",
        f"CREATE TRIGGER search_insert AFTER INSERT ON messages BEGIN {_ADD} END",
        f"CREATE TRIGGER search_delete AFTER DELETE ON messages BEGIN {_DROP} END",
        f"CREATE TRIGGER search_update AFTER UPDATE OF terms ON messages BEGIN {_DROP} {_ADD} END",
    ),
    "postgresql": (
        "CREATE INDEX messages_search ON messages USING gin (string_to_array(terms, ' '))",
        "ALTER INDEX messages_search ALTER COLUMN 1 SET STATISTICS 0",
    ),
}
# PostgreSQL's statistics keep sample values, which neither a DELETE nor an ANALYZE always clears.
_UNSAMPLED = {
    "corrections": "text author message writer",
    "messages": "text writer identity external_id author target thread url time author_name "
    "original terms aimed_at aliases edits judged",
    "items": "author target thread",
    "context": "author target",
    "targets": "name",
    "cases": "subject",
    "notes": "text",
    "deliveries": "body",
    "accounts": "hash",
    "alerts": "url",
    "settings": "value",
}


def upgrade() -> None:
    connection = op.get_bind()
    dialect = connection.dialect.name
    for statement in _OLD_SEARCH[dialect]:
        op.execute(statement)
    for index in ("messages_thread", "messages_age", "messages_identity", "items_pattern"):
        op.drop_index(index)
    _add_columns()
    _add_tables()
    if dialect == "postgresql":
        _stop_sampling(connection)
    _corrections(connection)
    _messages(connection)
    _items()
    _settings(connection)
    for table, indexes in _INDEXES.items():
        for name, columns in indexes.items():
            op.create_index(f"{table}_{name}", table, [sa.text(column) for column in columns])
    op.create_index("messages_identity", "messages", ["identity", "source"], unique=True)
    for statement in _SEARCH[dialect]:
        op.execute(statement)
    _link_context(connection)


def _add_columns() -> None:
    text, no = (Text, ""), (Boolean, sa.false())
    added: dict[str, dict[str, Any]] = {
        "corrections": {"space": text, "run_labels": Text, "chance": Double},
        "messages": {
            **{"source": text, "space": text, "terms": text, "since": (Double, "0")},
            **{"deleted": no, "erased": no, "aimed_at": Text, "aliases": Text},
            **{"edits": JSON, "judged": JSON},
        },
        "items": {
            **{"space": text, "cause": (Text, "verdict"), "reported": no, "at_risk": no},
            **{"trainable": no, "chance": Double, "group_id": _ID, "case_id": _ID},
        },
        "actions": {"batch": Text},
        "accounts": {"lead": no, "space": text},
    }
    for table, columns in added.items():
        for name, kind in columns.items():
            kind, default = kind if isinstance(kind, tuple) else (kind, None)
            column = sa.Column(name, kind, nullable=default is None, server_default=default)
            op.add_column(table, column)
    op.execute("UPDATE accounts SET lead = (kind = 'moderator')")


def _add_tables() -> None:
    op.create_table(
        "context",
        sa.Column("item", _ID, _owner("items.id"), primary_key=True),
        sa.Column("message", _ID, _owner("messages.id"), primary_key=True),
        *_required(role=Text),
        *_optional(space=Text, target=Text, author=Text, written=Double),
    )
    op.drop_table("targets")
    op.create_table(
        "targets",
        sa.Column("name", Text, primary_key=True),
        sa.Column("space", Text, primary_key=True),
        *_required(messages=Integer, authors=Integer, first=Double, last=Double),
    )
    _numbered("cases", *_required(space=Text, opened=Double), *_optional(subject=Text))
    _numbered(
        "notes",
        sa.Column("case_id", _ID, _owner("cases.id"), nullable=False),
        *_required(item=_ID, batch=Text, moderator=Text, time=Double, text=Text),
    )
    _numbered("audit", *_required(time=Double, moderator=Text, event=Text, detail=Text))
    _numbered(
        "arrivals",
        *_required(written=Double, received=Double, harm=Double, queued=Boolean, exempt=Boolean),
    )
    op.create_index("arrivals_written", "arrivals", ["written"])
    op.create_table(
        "alerts",
        sa.Column("url", Text, primary_key=True),
        *_required(dangers=Integer, cases=Integer, due=Double, attempts=Integer),
        *_optional(item=_ID, problem=Text),
    )


def _stop_sampling(connection: sa.Connection) -> None:
    """Giving a column the type that it has rewrites nothing, and drops its statistics."""
    for table, names in _UNSAMPLED.items():
        kinds = {c["name"]: c["type"] for c in sa.inspect(connection).get_columns(table)}
        for name in names.split():
            kind = kinds[name].compile(connection.dialect)
            op.execute(f'ALTER TABLE {table} ALTER "{name}" TYPE {kind}')
            op.execute(f'ALTER TABLE {table} ALTER "{name}" SET STATISTICS 0')


def _corrections(connection: sa.Connection) -> None:
    """Nothing says which model queued an older decision, so none of those may enter a run."""
    table = sa.table("corrections", *map(sa.column, ("id", "labels", "run_labels", "writer")))
    keys = context.config.attributes["keys"]
    for rows in _pages(connection, table, sa.column("action")):
        changes = []
        for row in rows:
            labels = json.dumps(sorted(json.loads(row.labels)))
            change = {"run_labels": None if row.action else labels}
            changes.append(change | {"number": row.id, "writer": keys.seal(row.writer)})
        connection.execute(table.update().where(table.c.id == sa.bindparam("number")), changes)


def _messages(connection: sa.Connection) -> None:
    """What a platform sent can be told to be its own only where there is one key."""
    keys = connection.scalars(sa.text("SELECT name FROM accounts WHERE kind = 'key'")).all()
    if len(keys) > 1:
        op.execute("UPDATE accounts SET space = name WHERE kind = 'key'")
    names = [
        "id",
        "text",
        "author",
        "author_name",
        "external_id",
        "identity",
        "source",
        "terms",
        "writer",
        "aliases",
    ]
    table = sa.table("messages", *map(sa.column, names), sa.column("verdict", JSON))
    for rows in _pages(connection, table):
        changes = [
            {
                "number": row.id,
                "source": keys[0] if len(keys) == 1 and _came_by_the_api(row) else "",
                "terms": " ".join(terms_of(row.text)),
                "writer": folded(row.author),
                "aliases": listed(row.author_name),
                "verdict": _with_dangers(row.verdict),
            }
            for row in rows
        ]
        connection.execute(table.update().where(table.c.id == sa.bindparam("number")), changes)
    op.execute(
        "UPDATE messages SET since = received, kept = id IN (SELECT id FROM items), "
        "aimed_at = (SELECT target FROM items WHERE items.id = messages.id)"
    )


def _came_by_the_api(row: Any) -> bool:
    return bool(
        row.identity == hashlib.sha256(json.dumps([row.external_id]).encode()).digest()[:16]
    )


def _with_dangers(verdict: dict[str, Any]) -> dict[str, Any]:
    """As format 2's queue worked them out."""
    scores = {name.replace("-", "_"): score for name, score in verdict["scores"].items()}
    scores |= verdict["attributes"]
    dangers = {name: scores[name] for name in _DANGERS if scores.get(name, 0) >= _DANGERS[name]}
    queued = verdict["action"] != "allow" or bool(dangers)
    accuses = verdict["flagged"] or (queued and "self_harm" not in dangers)
    return verdict | {"dangers": dangers, "accuses": accuses}


def _items() -> None:
    op.execute("UPDATE items SET cause = 'sample' WHERE sampled")
    op.execute("UPDATE items SET priority = base + 10, at_risk = NOT harmful WHERE base >= 100")
    op.execute(
        "INSERT INTO targets SELECT target, '', count(*), count(DISTINCT author), min(written), "
        "max(written) FROM items WHERE harmful AND target IS NOT NULL GROUP BY target"
    )


def _link_context(connection: sa.Connection) -> None:
    for side, order in (("<", "DESC"), (">", "ASC")):
        connection.exec_driver_sql(
            "INSERT INTO context (item, message, role) SELECT items.id, messages.id, 'near' "
            "FROM items JOIN messages ON messages.id IN ("
            "SELECT id FROM messages AS m WHERE m.thread = items.thread AND m.space = '' "
            f"AND (m.written, m.id) {side} (items.written, items.id) "
            f"ORDER BY m.written {order}, m.id {order} LIMIT 5"
            ") WHERE items.status = 'open'"
        )


def _settings(connection: sa.Connection) -> None:
    """An upgraded queue and its own older backup must be known for one, so they share an origin."""
    latest = connection.scalar(sa.text("SELECT max(received) FROM messages"))
    origin = "format 2" if context.config.attributes["found"] else secrets.token_hex(8)
    values = {"origins": [origin], "swept": latest or time.time()}
    table = sa.table("settings", sa.column("name"), sa.column("value", JSON))
    connection.execute(table.insert(), [{"name": n, "value": v} for n, v in values.items()])


def _pages(connection: sa.Connection, table: Any, *more: Any) -> Iterator[Sequence[Any]]:
    query, last = sa.select(table, *more).order_by(table.c.id).limit(_ROWS_AT_ONCE), 0
    while rows := connection.execute(query.where(table.c.id > last)).all():
        yield rows
        last = rows[-1].id


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _numbered(name: str, *columns: sa.Column[Any]) -> None:
    number = sa.Column("id", _ID, primary_key=True)
    op.create_table(name, number, *columns, sqlite_autoincrement=True)


def _owner(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")
