"""The record of what only a lead may do. No entry names or quotes anyone who wrote a message."""

import time
from typing import Literal

from sqlalchemy import Connection, insert

from upstander_moderation.store.tables import audit

COMMAND_LINE = "(command line)"

Event = Literal[
    "erased",
    "deleted corrections",
    "reopened",
    "read case",
    "exported case",
    "closed case",
    "undid learning",
    "restored learning",
]


def record(connection: Connection, moderator: str, event: Event, detail: str) -> None:
    entry = {"time": time.time(), "moderator": moderator, "event": event, "detail": detail}
    connection.execute(insert(audit), entry)
