"""Google's `fields` parameter, which picks the parts of an answer: `a,b/c,d(e,f),g/*/h`."""

import re
from typing import Any

from upstander_moderation.refusal import Refusal

Path = tuple[str, ...]

_STEP = re.compile(r"([\w*]+(?:/[\w*]+)*)(?:(\()|(\)*)(?:,(?!$)|$))")


def parse(fields: str) -> list[Path]:
    """Each path that is wanted whole."""
    fields = "".join(fields.split()) or "*"
    paths: list[Path] = []
    inside: list[Path] = [()]
    position = 0
    while step := _STEP.match(fields, position):
        path, closed = (*inside[-1], *step[1].split("/")), len(step[3] or "")
        if closed >= len(inside):
            break
        (inside if step[2] else paths).append(path)
        del inside[len(inside) - closed :]
        position = step.end()
    if position < len(fields) or len(inside) > 1:
        raise Refusal(400, "Invalid field selection")
    return paths


def pick(value: Any, paths: list[Path]) -> Any:
    if () in paths:
        return value
    if isinstance(value, list):
        return [pick(element, paths) for element in value]
    if not isinstance(value, dict):
        return value
    below = {name: [path[1:] for path in paths if path[0] in (name, "*")] for name in value}
    return {name: pick(value[name], rest) for name, rest in below.items() if rest}
