"""What the operator has chosen. It is kept in the database, so that every process agrees."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from upstander_moderation import limits
from upstander_moderation.store.tables import settings


@dataclass(frozen=True)
class Options:
    keep_days: float = limits.KEEP_DAYS
    sample: float = limits.SAMPLE_SHARE
    webhook: str = ""
    webhook_secret: str = ""


def options(connection: Connection) -> Options:
    return Options(**{row.name: row.value for row in connection.execute(select(settings))})


def choose(connection: Connection, **chosen: object) -> None:
    for name, value in chosen.items():
        connection.execute(delete(settings).where(settings.c.name == name))
        connection.execute(insert(settings), {"name": name, "value": value})
