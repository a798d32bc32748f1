"""What one budget belongs to. It is apart from the model's normaliser, which may change."""

import hashlib
from functools import cache
from typing import Final

import emoji

from upstander_common.errors import UpstanderError
from upstander_common.unit import v1

VERSION: Final = 1
_EMOJI_NAMES = "31a452f27c0430e1"


def message_unit(text: str) -> str:
    """What two texts, as their file holds them, share when they are one message."""
    return v1.identity(text)


def author_unit(name: str) -> str:
    return name.strip().removeprefix("@").casefold()


def open_position(unit: str) -> float:
    """A place in [0, 1) that anyone can work out, for splitting data that is all in one hand."""
    digest = hashlib.sha256(b"upstander hold-out 1: " + unit.encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48


@cache
def check_definition() -> None:
    """Version 1 spells emoji out, so a library with other names for them would change units."""
    names = "\n".join(f"{key} {about['en']}" for key, about in sorted(emoji.EMOJI_DATA.items()))
    if not hashlib.sha256(names.encode()).hexdigest().startswith(_EMOJI_NAMES):
        raise UpstanderError(
            f"version {emoji.__version__} of the emoji package names emoji differently, so "
            "messages that hold them would get a fresh budget. Install emoji==2.16.0."
        )
