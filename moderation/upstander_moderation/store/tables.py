"""The schema as it is now. `migrations/` makes it, and a test holds the two together.

Times are seconds since 1970. In `items` and `targets`, names are folded so that they compare.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    desc,
)


class Words(TypeDecorator[str]):
    """PostgreSQL cannot hold a NUL, which the normaliser reads as a space anyway."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value.replace("\0", " ") if value and dialect.name == "postgresql" else value


# SQLite numbers rows itself only in a column of exactly this type, which has 64 bits there.
Id = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]


def _numbered(name: str, *parts: Any) -> Table:
    """A number is never used again, so a stale page cannot act on another row."""
    number = Column("id", Id, primary_key=True)
    return Table(name, metadata, number, *parts, sqlite_autoincrement=True)


def _owner(column: str) -> ForeignKey:
    return ForeignKey(column, ondelete="CASCADE")


corrections = _numbered(
    "corrections",
    *_required(time=Words, text=Words, author=Words, labels=Words, message=LargeBinary),
    *_required(writer=Words, current=Boolean),
    *_optional(action=Id),
    Index("corrections_current", "current", "id"),
    Index("corrections_message", "message", "author"),
    Index("corrections_writer", "writer"),
    Index("corrections_action", "action"),
)

# What was sent, and the verdict on it. A message that is no item is there to show a thread.
# `text` is as its readers saw it, and `original` is as it was sent, where the two differ.
messages = _numbered(
    "messages",
    *_required(text=Words, verdict=JSON, written=Double, received=Double),
    *_required(writer=Words, kept=Boolean),
    *_optional(identity=LargeBinary, external_id=Words, author=Words, target=Words),
    *_optional(thread=Words, url=Words, time=Words, author_name=Words, original=Words),
    Index("messages_identity", "identity", unique=True),
    Index("messages_thread", "thread", "written", "id"),
    Index("messages_age", "kept", "received"),
    Index("messages_writer", "writer"),
)

# All that is ranked or filtered, apart from the text so that a million rows stay quick to walk.
items = Table(
    "items",
    metadata,
    Column("id", Id, _owner("messages.id"), primary_key=True, autoincrement=False),
    *_required(status=Words, base=Double, priority=Double, harmful=Boolean, sampled=Boolean),
    *_required(verdict=Words, suggested=Words, label=Words, written=Double, changed=Double),
    *_optional(author=Words, target=Words, thread=Words),
    Index("items_urgency", "status", desc("priority"), "id"),
    Index("items_label", "label", "status", desc("priority"), "id"),
    Index("items_author", "author", "status", desc("priority"), "id"),
    Index("items_target", "target", "status", desc("priority"), "id"),
    Index("items_thread", "thread", "status", desc("priority"), "id"),
    Index("items_changed", "status", "changed"),
    Index("items_pattern", "target", "harmful", "author", "written"),
)

actions = _numbered(
    "actions",
    Column("item", Id, _owner("items.id"), nullable=False),
    *_required(kind=Words, moderator=Words, time=Double),
    *_optional(label=Words, request=Words),
    Index("actions_item", "item"),
)

# Sums over `items`, kept up with each change since counting a million rows takes too long.
counts = Table(
    "counts", metadata, Column("status", Words, primary_key=True), *_required(size=BigInteger)
)
targets = Table(
    "targets",
    metadata,
    Column("name", Words, primary_key=True),
    *_required(messages=Integer, authors=Integer, first=Double, last=Double),
    Index("targets_messages", "messages", "last"),
)

seats = Table(
    "seats",
    metadata,
    Column("seat", Words, primary_key=True),
    *_required(moderator=Words, until=Double, sharing=Boolean),
)
holds = Table(
    "holds",
    metadata,
    Column("item", Id, _owner("items.id"), primary_key=True, autoincrement=False),
    Column("seat", Words, _owner("seats.seat"), nullable=False),
)

deliveries = _numbered(
    "deliveries",
    *_required(item=Id, event=Words, body=Words, created=Double, due=Double, attempts=Integer),
    *_optional(problem=Words),
    Index("deliveries_due", "due"),
    Index("deliveries_item", "item", "id"),
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Words, primary_key=True),
    *_required(kind=Words, hash=Words, created=Double),
)
sessions = Table(
    "sessions",
    metadata,
    Column("digest", Words, primary_key=True),
    Column("name", Words, _owner("accounts.name"), nullable=False),
    *_required(until=Double),
)
guesses = _numbered("guesses", *_required(name=Words, address=Words, time=Double))

settings = Table(
    "settings", metadata, Column("name", Words, primary_key=True), *_required(value=JSON)
)
