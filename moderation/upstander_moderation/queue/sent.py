"""A message as it arrives."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property

from upstander_detector.text.readable import readable
from upstander_moderation.store.marks import folded

FIELDS = ("external_id", "author", "author_name", "target", "thread", "url", "time")

_MENTION = re.compile(r"(?<![\w@/])@!?(\w{1,64}(?:[.-]\w{1,64}){0,2})")
# What stands for a crowd, or for anyone in a file whose names were masked.
_NOBODY = frozenset({"all", "channel", "everyone", "here", "user", "username"})


@dataclass(frozen=True)
class Sent:
    text: str
    external_id: str | None = None
    author: str | None = None
    target: str | None = None
    thread: str | None = None
    url: str | None = None
    time: str | None = None
    author_name: str | None = None
    written: float | None = None
    identity: bytes | None = None
    """What a second sending from its source would share. Without one, each is a new message."""
    source: str = ""
    space: str = ""
    reported: bool = False
    names: tuple[str, ...] = ()
    """Any others that its author goes by."""

    @cached_property
    def message(self) -> str:
        """What a moderator sees."""
        return readable(self.text)

    @cached_property
    def aimed_at(self) -> str | None:
        """The target that was given, or else the first person whom the text names with an @."""
        # Markup holds the account that a mention stands for, which the readable text has lost.
        named = (folded(match[1]) for match in _MENTION.finditer(self.text))
        target = folded(self.target) or next((name for name in named if name not in _NOBODY), None)
        return None if target == folded(self.author) else target


def identity_of(*parts: str | None) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]
