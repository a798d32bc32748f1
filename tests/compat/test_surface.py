"""What b2de04a's page on the interface promised is still there. Additions are free."""

import re

import pytest
import typer

from tests.compat.driving import doctor, lines, report, revived
from tests.compat.release import SECOND
from upstander.cli.commands import app

COMMANDS, _, OUTPUTS = (SECOND / "interface.txt").read_text("utf-8").partition("\n## JSON")
PRESETS = ("edge", "classic", "paper", "paper-exact", "sentiment-adapters", "sentiment-bert")
PRESETS += ("deberta-gbls", "distilbert-gbls", "tinybert-gbls")
TEXT = "you are so stupid today"


def flags(command, name=""):
    if inner := getattr(command, "commands", None):
        return {k: v for key, c in inner.items() for k, v in flags(c, f"{name}{key} ").items()}
    return {name: {flag for parameter in command.params for flag in parameter.opts}}


def keys(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys, value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


def promised(output):
    """The keys of its row in the table, but for those in brackets or after the first sentence."""
    (row,) = re.findall(rf"^\| `{output}`[^|]*\| (.*)\|$", OUTPUTS, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", re.split(r"\. |: ", re.sub(r" \(.*?\)", "", row))[0]))


def test_every_command_takes_the_flags_that_it_took():
    known, usages = (
        flags(typer.main.get_command(app)),
        re.findall(r"^\| `(.*?)` \|", COMMANDS, re.M),
    )
    assert len(usages) > 40
    for usage in usages:
        (name,) = (name for name in known if f"{usage} ".startswith(name))
        assert set(re.findall(r"--[a-z][a-z0-9-]*", usage)) <= known[name], usage


def test_every_command_gives_the_keys_that_it_gave(stored, tmp_path):
    federation = revived(SECOND / "by-author", tmp_path / "f")
    site, data = federation / "site-01", federation / "site-01.csv"
    model = ("--model", site / "model")
    found = {
        "data check": report("data", "check", data, "--author-column", "author"),
        "predict": lines("predict", *model, TEXT),
        "evaluate": report("evaluate", *model, "--data", data),
        "explain": report("explain", *model, TEXT),
        "explain --data": report("explain", *model, "--data", data, "--sample", 1),
        "erase": report("erase", site, "--author", "Ann", "--data", data, "--dry-run"),
        "privacy": report("privacy", site),
        "doctor": doctor(site, data),
    }
    for output, value in found.items():
        assert set() < promised(output) <= keys(value), output


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_still_there(preset):
    assert report("privacy", "--preset", preset, "--set", "privacy.mode=off")["epsilon"] is None
