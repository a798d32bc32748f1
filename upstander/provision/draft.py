"""A plan as the user gave it: a preset or a file, and overrides."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_common.plan import Plan
from upstander_common.settings import parse_toml, read_toml
from upstander_detector.model import starters

PRESETS = Path(__file__).with_name("presets")

_FEW_SITES = 50
_CONDITIONS = ("with_shared_noise", "with_public_examples", "with_starter", "without_privacy")
# These outrank the others.
_BASIS = ("with_public_basis", "with_local_steps")

Values = dict[str, Any]


@dataclass(frozen=True)
class Draft:
    values: Values
    source: str
    suggested: Values = field(default_factory=dict)
    """What gives way to anything else: a preset's labels and its sites."""
    conditional: Values = field(default_factory=dict)
    """A preset's sections that hold for some plans only. They give way too."""
    stored_mode: str | None = None
    """The privacy mode, if the file was one that `init` had resolved."""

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
        written = read_toml(file) if file else {}
        preset = preset or written.pop("extends", None)
        known = sorted(path.stem for path in PRESETS.glob("[!_]*.toml"))
        if preset and preset not in known:
            raise UpstanderError(f"there is no preset {preset!r}. Choose from {', '.join(known)}.")
        values, suggested = _preset(preset or ("_plain" if file or base else "default")), Values()
        conditional = {name: values.pop(name, {}) for name in (*_BASIS, *_CONDITIONS)}
        for section, key in (("model", "labels"), ("federation", "clients")):
            if key in values.get(section, {}):
                suggested[section] = {key: values[section].pop(key)}
        if base:
            values = _merged(
                base.model_dump(mode="json", exclude_none=True), values if preset else {}
            )
        _forget_replaced_noise(values, written)
        values = _merged(values, written)
        stored = values.pop("resolved", None) and cls(values, "").get("privacy.mode")
        return cls(values, str(file or "plan"), suggested, conditional, stored).changed(overrides)

    def changed(self, overrides: Sequence[str]) -> "Draft":
        values = {name: copy.copy(section) for name, section in self.values.items()}
        changes: Values = {}
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise UpstanderError(f"--set {override}: write KEY=VALUE, as in privacy.epsilon=2.")
            changes = _merged(changes, _nested(key.strip(), _value(text.strip())))
        _forget_replaced_noise(values, changes)
        return replace(self, values=_merged(values, changes))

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
        return replace(self, values=values)

    def with_queue_labels(self) -> "Draft":
        """The labels that moderators give on a starter, unless the plan or its preset has some."""
        labels = {"model": {"labels": list(starters.LABELS)}}
        return replace(self, suggested=_merged(labels, self.suggested))

    def with_sites(self, sites: int, why: str) -> "Draft":
        if self.get("federation.clients") not in (None, sites):
            raise UpstanderError(
                f"federation.clients is {self.get('federation.clients')}, but {why} makes {sites}."
            )
        return self.with_defaults({"federation.clients": sites})

    def _all_can_meet(self) -> bool:
        """A threshold was chosen for a round's size, and each pair in a secure sum agrees a key."""
        federation = _merged(self.suggested, self.values).get("federation")
        if not isinstance(federation, dict):
            return True
        sites = federation.get("clients", 0)
        return "threshold" not in federation and isinstance(sites, int) and sites <= _FEW_SITES

    def plan(self) -> Plan:
        mode, members = self.get("privacy.mode"), self.get("model.members")
        listed = members if isinstance(members, list) else str(members).strip("[]").split(",")
        starter = not self.stored_mode and bool(starters.among(map(str, listed)))
        holds = {
            "with_starter": starter,
            "with_public_examples": starter and self.get("training.public_examples") is not False,
            "with_shared_noise": starter and mode == "distributed" and self._all_can_meet(),
            "without_privacy": mode == "off",
        }
        plan = self._under(holds)
        members, revisions = plan.model.members, plan.model.revisions
        if (
            self.stored_mode
            or self.get("model.public_basis") is False
            or not plan.suits_public_basis
        ):
            return plan
        if not starters.have_bases(members, revisions):
            return plan
        return self._under(
            holds
            | {
                "with_public_basis": True,
                "with_local_steps": mode != "distributed",
                "without_privacy": False,
            }
        )

    def _under(self, holds: Mapping[str, bool]) -> Plan:
        suggested, mode = self.suggested, self.get("privacy.mode")
        for name, section in self.conditional.items():
            suggested = _merged(section, suggested) if holds.get(name) else suggested
        # Not the key's own default, which is what a stored plan that lacks it means.
        if mode == "distributed" != self.stored_mode:
            suggested = _merged({"privacy": {"curious_peers": 1}}, suggested)
        return Plan.parse(_merged(suggested, self.values), self.source)


def _preset(name: str) -> Values:
    values = read_toml(PRESETS / f"{name}.toml")
    return _merged(_preset(values.pop("extends")), values) if "extends" in values else values


def _value(text: str) -> Any:
    try:
        return parse_toml(f"value = {text}")["value"]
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
    """An override that says how much noise to add replaces whichever way the file said it, and
    turns privacy on if the file had it off.
    """
    old, new = values.get("privacy"), changes.get("privacy")
    ways = ("epsilon", "noise_multiplier")
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return
    if new.get("mode") == "distributed" and values.get("model", {}).get("public_basis"):
        values.get("federation", {}).pop("strategy", None)  # It was the preset's choice.
    if any(way in new for way in ways) and old.get("mode") == "off":
        del old["mode"]
    if new.get("mode") == "off" or any(way in new for way in ways):
        for way in ways:
            old.pop(way, None)
