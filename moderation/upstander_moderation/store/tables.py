"""The schema as it is now. `migrations/` makes it, and a test holds the two together.

Times are seconds since 1970. A `source` is the key that sent a message, and a `space` is the keys
that share their people and threads. Both are empty for what came with no key. Outside `messages`'
own `author` and `target`, names are folded so that they compare.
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

Details = JSON(none_as_null=True)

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


# `writer` is a sealed mark. `run_labels` is null for a correction that may not enter a run.
corrections = _numbered(
    "corrections",
    *_required(time=Words, text=Words, author=Words, labels=Words, message=LargeBinary),
    *_required(writer=Words, current=Boolean, space=Words),
    *_optional(action=Id, run_labels=Words, chance=Double),
    Index("corrections_current", "current", "id"),
    Index("corrections_message", "message", "author"),
    Index("corrections_writer", "writer"),
    Index("corrections_action", "action"),
)

# What was sent, and the verdict on it. One that is not `kept` is no item, and may become context.
# `text` is as its readers saw it, and `original` is as it was sent, where the two differ.
# `writer`, `aliases` and `aimed_at` are the folded author, their names, and the target.
# `judged` is the text and verdict that it was queued for, where those are not its own.
# Its age counts from `since`. It is `erased` if only a case keeps it from an erasure.
messages = _numbered(
    "messages",
    *_required(text=Words, verdict=JSON, written=Double, received=Double, since=Double),
    *_required(writer=Words, kept=Boolean, source=Words, space=Words, terms=Words),
    *_required(deleted=Boolean, erased=Boolean),
    *_optional(identity=LargeBinary, external_id=Words, author=Words, target=Words),
    *_optional(thread=Words, url=Words, time=Words, author_name=Words, original=Words),
    *_optional(aliases=Words, aimed_at=Words, edits=Details, judged=Details),
    Index("messages_identity", "identity", "source", unique=True),
    Index("messages_thread", "thread", "space", "written", "id"),
    Index("messages_age", "kept", "since"),
    Index("messages_writer", "writer"),
    Index("messages_aimed", "aimed_at", "space", "written"),
)

# All that is ranked or filtered, apart from the text so that a million rows stay quick to walk.
items = Table(
    "items",
    metadata,
    Column("id", Id, _owner("messages.id"), primary_key=True, autoincrement=False),
    *_required(status=Words, base=Double, priority=Double, harmful=Boolean, sampled=Boolean),
    *_required(verdict=Words, suggested=Words, label=Words, written=Double, changed=Double),
    *_required(space=Words, cause=Words, reported=Boolean, at_risk=Boolean, trainable=Boolean),
    *_optional(author=Words, target=Words, thread=Words, chance=Double, group_id=Id, case_id=Id),
    Index("items_urgency", "status", desc("priority"), "id"),
    Index("items_label", "label", "status", desc("priority"), "id"),
    Index("items_author", "author", "status", desc("priority"), "id"),
    Index("items_target", "target", "status", desc("priority"), "id"),
    Index("items_thread", "thread", "status", desc("priority"), "id"),
    Index("items_group", "group_id", "status", desc("priority"), "id"),
    Index("items_changed", "status", "changed"),
    Index("items_pattern", "target", "space", "harmful", "author", "written"),
    Index("items_case", "case_id"),
)

# The messages that an item is shown with: those `near` it in its thread, each `reply` to someone
# at risk, and the other parts of a `run` or a `pile-on`. Only the last count against a `target`.
context = Table(
    "context",
    metadata,
    Column("item", Id, _owner("items.id"), primary_key=True),
    Column("message", Id, _owner("messages.id"), primary_key=True),
    *_required(role=Words),
    *_optional(space=Words, target=Words, author=Words, written=Double),
    Index("context_message", "message"),
    Index("context_pile", "target", "space"),
)

# Those of one `batch` were done together, and are undone together.
actions = _numbered(
    "actions",
    Column("item", Id, _owner("items.id"), nullable=False),
    *_required(kind=Words, moderator=Words, time=Double),
    *_optional(label=Words, request=Words, batch=Words),
    Index("actions_item", "item"),
    Index("actions_batch", "batch"),
)

cases = _numbered("cases", *_required(space=Words, opened=Double), *_optional(subject=Words))
notes = _numbered(
    "notes",
    Column("case_id", Id, _owner("cases.id"), nullable=False),
    *_required(item=Id, batch=Words, moderator=Words, time=Double, text=Words),
)
audit = _numbered("audit", *_required(time=Double, moderator=Words, event=Words, detail=Words))

# For `--per-day`: each recent message that was queued, or that the model wanted queued.
arrivals = _numbered(
    "arrivals",
    *_required(written=Double, received=Double, harm=Double, queued=Boolean, exempt=Boolean),
    Index("arrivals_written", "written"),
)

# Sums over `items`, kept up with each change since counting a million rows takes too long.
counts = Table(
    "counts", metadata, Column("status", Words, primary_key=True), *_required(size=BigInteger)
)
targets = Table(
    "targets",
    metadata,
    Column("name", Words, primary_key=True),
    Column("space", Words, primary_key=True),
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

# Each address, with how many `dangers` and `cases` it has yet to hear of, and the first's `item`.
alerts = Table(
    "alerts",
    metadata,
    Column("url", Words, primary_key=True),
    *_required(dangers=Integer, cases=Integer, due=Double, attempts=Integer),
    *_optional(item=Id, problem=Words),
)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Words, primary_key=True),
    *_required(kind=Words, hash=Words, created=Double, lead=Boolean, space=Words),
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
