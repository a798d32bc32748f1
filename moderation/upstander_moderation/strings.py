"""Strings as they arrive in JSON."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_moderation import limits

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def encodable(value: object) -> object:
    """A caller that cuts an emoji in half sends a lone surrogate. The normaliser reads a space."""
    return _SURROGATE.sub(" ", value) if isinstance(value, str) else value


def _spelled(value: object) -> object:
    """Many platforms number their posts and their users."""
    return str(value) if type(value) is int else encodable(value)


Short = Annotated[str, Field(max_length=limits.NAME_CHARACTERS), BeforeValidator(_spelled)]
Text = Annotated[str, BeforeValidator(encodable)]
Message = Annotated[str, Field(max_length=MAX_CHARACTERS), BeforeValidator(encodable)]
