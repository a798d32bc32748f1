"""A plan as the user gave it: a preset or a file, and overrides."""

import copy
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_common.plan import Plan
from upstander_common.settings import read_toml

PRESETS = Path(__file__).with_name("presets")

Values = dict[str, Any]


@dataclass(frozen=True)
class Draft:
    values: Values
    source: str

    @classmethod
    def load(
        cls,
        preset: str | None = None,
        file: Path | None = None,
        overrides: Sequence[str] = (),
        base: Plan | None = None,
    ) -> "Draft":
        """With `base`, the preset, the file and the overrides change only what they name."""
        if preset and file:
            raise UpstanderError("give --preset or --plan, not both.")
        known = sorted(path.stem for path in PRESETS.glob("*.toml"))
        if preset and preset not in known:
            raise UpstanderError(f"there is no preset {preset!r}. Choose from {', '.join(known)}.")
        values = read_toml(PRESETS / f"{preset or 'edge'}.toml")
        if base:
            values = _merged(
                base.model_dump(mode="json", exclude_none=True), values if preset else {}
            )
        if file:
            _forget_replaced_noise(values, written := read_toml(file))
            values = _merged(values, written)
        values.pop("resolved", None)
        changes: Values = {}
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise UpstanderError(f"--set {override}: write KEY=VALUE, as in privacy.epsilon=2.")
            changes = _merged(changes, _nested(key.strip(), _value(text.strip())))
        _forget_replaced_noise(values, changes)
        return cls(_merged(values, changes), str(file or "plan"))

    def get(self, key: str) -> Any:
        value: Any = self.values
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Draft":
        """Fill in keys that the user left unset."""
        values = self.values
        for key, value in defaults.items():
            values = _merged(_nested(key, value), values)
        return Draft(values, self.source)

    def with_sites(self, sites: int, why: str) -> "Draft":
        if self.get("federation.clients") not in (None, sites):
            raise UpstanderError(
                f"federation.clients is {self.get('federation.clients')}, but {why} makes {sites}."
            )
        return self.with_defaults({"federation.clients": sites})

    def plan(self) -> Plan:
        return Plan.parse(self.values, self.source)


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _nested(key: str, value: Any) -> Values:
    # No setting is deeper than this, so further dots belong to a name, as in model.revisions.
    *sections, name = key.split(".", 2)
    nested = {name: value}
    for section in reversed(sections):
        nested = {section: nested}
    return nested


def _merged(base: Values, changes: Values) -> Values:
    result = copy.copy(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = _merged(result[key], value) if both else value
    return result


def _forget_replaced_noise(values: Values, changes: Values) -> None:
    """An override that says how much noise to add replaces whichever way the file said it."""
    old, new = values.get("privacy"), changes.get("privacy")
    ways = ("epsilon", "noise_multiplier")
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return
    if new.get("mode") == "off" or any(way in new for way in ways):
        for way in ways:
            old.pop(way, None)
