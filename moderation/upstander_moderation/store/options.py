"""What every process must agree on: the operator's choices, and a little of the service's state."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from upstander_moderation import limits
from upstander_moderation.store.tables import settings

_ALL = select(settings)


@dataclass(frozen=True)
class Options:
    keep_days: float = limits.KEEP_DAYS
    sample: float = limits.SAMPLE_SHARE
    per_day: int = 0
    learns_after: int = 0
    """The last correction that a lead has set aside, so that the service does not learn from it."""
    webhook: str = ""
    webhook_secret: str = ""
    webhook_gone: bool = False
    webhook_resumes: float = 0
    """When the platform asked to hear again."""
    origins: Sequence[str] = ()
    """Names this queue, and each that was merged into it."""
    swept: float = 0
    """What the clock said when expired messages were last deleted."""
    long_gap: float = 0
    """What it said after the last long gap between two sweeps."""


def options(connection: Connection) -> Options:
    return Options(**{row.name: row.value for row in connection.execute(_ALL)})


def choose(connection: Connection, **chosen: object) -> None:
    for name, value in chosen.items():
        connection.execute(delete(settings).where(settings.c.name == name))
        connection.execute(insert(settings), {"name": name, "value": value})
