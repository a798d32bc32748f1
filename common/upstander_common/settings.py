"""Frozen, validated settings, and the TOML files that hold them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import PydanticKnownError

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError

MAX_SETTINGS_BYTES = 1_000_000
_MOST_DOTS = 500
_MOST_QUOTED = 200


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_no_number(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        taken = validate(given)
        if _made_a_number(given, taken):
            raise PydanticKnownError("float_type")
        return taken

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UpstanderError(f"{source}: {first_problem(error)}") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_toml(path), path)

    def write(self, path: Path, comment: str = "") -> None:
        values = self.model_dump(mode="json", exclude_none=True)
        write_atomically(path, (comment + tomli_w.dumps(values)).encode())


def unstored_default(default: Any, **bounds: Any) -> Any:
    """A setting that is left out of a stored plan while it has its default, so that adding one
    changes no earlier plan's digest.
    """
    return Field(default=default, exclude_if=lambda value: value == default, **bounds)


def _made_a_number(given: object, taken: object) -> bool:
    if isinstance(given, dict) and isinstance(taken, dict):
        return _made_a_number([*given.values()], [*taken.values()])
    if isinstance(given, list | tuple) and isinstance(taken, list | tuple):
        return any(map(_made_a_number, given, taken))
    return isinstance(given, bool) and type(taken) in (int, float)


def parse_toml(text: str) -> dict[str, Any]:
    """A dotted key costs tomllib the square of its length, and lies on one line."""
    if any(line.count(".") > _MOST_DOTS for line in text.split("\n")):
        raise ValueError(f"a line may hold {_MOST_DOTS:,} dots.")
    return tomllib.loads(text)


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UpstanderError(f"{path}: no such file.")
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise UpstanderError(f"{path}: a settings file may hold {MAX_SETTINGS_BYTES:,} bytes.")
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UpstanderError(f"{path}: not valid TOML in UTF-8: {error!s:.300}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])[:_MOST_QUOTED]
    if problem["type"] == "extra_forbidden":
        return f"there is no setting {key}."
    if key == "format":
        return f"this Upstander does not read format {problem['input']!r:.60}. Upgrade Upstander."
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])[: 3 * _MOST_QUOTED]
    given = "" if isinstance(problem["input"], dict) else f" = {problem['input']!r:.60}"
    return f"{key}{given}: {problem['msg']}."
