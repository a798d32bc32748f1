"""Every stored format with its version, and the one reader that checks them."""

import json
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import model_validator

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.settings import Settings, read_toml

_RESTORE = "Restore it from a backup."
_COPY = "Copy the model again."


class Format(Enum):
    """The version that is written, and what to do about damage. Every earlier version is read."""

    MODEL = "model", 1, _COPY, "format_version"
    EXPORT = "export", 1, _COPY, "format_version"
    STARTER = "starter", 2, "Install or copy it again."
    ENSEMBLE = "ensemble", 1, "Install or copy it again."
    PERSONAL = "personal model", 1, "Fit it again."
    CALIBRATION = "calibration", 1, "Run upstander calibrate again."
    SETTINGS = "settings", 1
    POLICY = "policy", 1
    KIT = "kit", 1, "Ask for the kit again."
    INVITATION = "invitation", 1, "Ask for the invitation again."
    INVITED = (
        "list of invitations",
        1,
        "Delete it, and invite again the sites that have not joined.",
    )
    READING = "reading", 2, "Run upstander data settle."
    SOURCE = "source", 1, "Delete it, and give --data."
    VERSION = "model record", 1
    CHOICE = "choice", 1
    LEDGER = "ledger", 2
    WITNESS = "witness", 2, "Run upstander recover on the site's folder."
    ERASURES = "erasures", 2, "Without it, erased people would be trained on again. Restore it."
    QUEUE = "queue", 3
    DATABASE = "database location", 1
    CONNECTOR = "connector", 1, "Delete it to read on from now."
    CHECKPOINT = "checkpoint", 1
    STATE = "state", 1, "Move it away. Training does not need it."
    ROUNDS = "rounds", 1, "Restore it, or move it away.", "format_version"
    SUMMARY = "summary", 1, _RESTORE, "format_version"
    SIMULATION = "simulation", 1, "Restore it to resume."
    BACKUP = "backup", 1, "Use another backup."
    BACKUP_PLACES = "list of backups", 1, "Delete it, and take a new backup."
    ERASING = "unfinished erasure", 1, "Delete it, and run that erasure again."
    TRANSACTION = "transaction", 1

    def __init__(
        self, what: str, version: int, remedy: str = _RESTORE, key: str = "format"
    ) -> None:
        self.what, self.version, self.remedy, self.key = what, version, remedy, key

    def check(self, found: object, where: object) -> int:
        """For a version that is kept outside TOML and JSON, as a database's or a tensor's is."""
        if type(found) is not int or found < 0:
            raise self.damaged(where, f"its format is {found!r:.40}")
        if found > self.version:
            raise UpstanderError(
                f"{where} has {self.what} format {found}, and this Upstander reads up to "
                f"{self.version}. Upgrade Upstander."
            )
        return found

    def read(self, path: Path) -> dict[str, Any]:
        """TOML or JSON, by the file's name. One that names no version has the first."""
        if path.suffix != ".json":
            return self._checked(read_toml(path), path)
        if not path.is_file():
            raise UpstanderError(f"{path}: no such file.")
        return self.decode(path.read_bytes(), path)

    def decode(self, data: bytes, where: object) -> dict[str, Any]:
        try:
            values = json.loads(data)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise self.damaged(where, "it is not a JSON object")
        return self._checked(values, where)

    def damaged(self, where: object, problem: object) -> UpstanderError:
        return UpstanderError(f"{where} is damaged ({problem}). {self.remedy}")

    def _checked(self, values: dict[str, Any], where: object) -> dict[str, Any]:
        self.check(values.setdefault(self.key, 1), where)
        return values


class Stored(Settings):
    """A file of one `Format`. Whatever version it was read from, it is written in the newest."""

    FORMAT: ClassVar[Format]
    format: int = 0

    @classmethod
    def upgraded(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The migration, for a format that needs more than new keys with defaults."""
        return values

    @model_validator(mode="before")
    @classmethod
    def _newest(cls, values: Any) -> Any:
        return values | {"format": cls.FORMAT.version} if isinstance(values, dict) else values

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object) -> Self:
        older = cls.FORMAT.check(values.get("format", 1), source) < cls.FORMAT.version
        return super().parse(cls.upgraded(dict(values)) if older else values, source)

    @classmethod
    def read(cls, path: Path) -> Self:
        """People edit TOML, and are told which key is wrong. JSON is ours, so it is damaged."""
        values = cls.FORMAT.read(path)
        return cls.from_json(values, path) if path.suffix == ".json" else cls.parse(values, path)

    @classmethod
    def from_json(cls, values: Mapping[str, Any], where: object) -> Self:
        try:
            return cls.parse(values, "at")
        except UpstanderError as error:
            raise cls.FORMAT.damaged(where, str(error).removeprefix("at: ").rstrip(".")) from None

    def write(self, path: Path, comment: str = "") -> None:
        """JSON is for its owner's eyes alone."""
        if path.suffix == ".json":
            write_atomically(path, self.model_dump_json().encode(), 0o600)
        else:
            super().write(path, comment)
