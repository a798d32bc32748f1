"""Where the releases' files are, and how to compare with what they gave."""

from pathlib import Path

import pytest

from tests.compat.driving import read_json

STORED, SECOND = (Path(__file__).with_name(commit) for commit in ("0aa7a01", "b2de04a"))
SCORES, EPSILON = {"abs": 1e-4}, {"rel": 1e-3}


def expected(name, release=STORED):
    return read_json(release / "expected" / f"{name}.json")


def assert_holds(found, then, tolerance, path=""):
    """All that the release gave is still there. A mapping may have gained keys."""
    if isinstance(then, dict):
        assert then.keys() <= found.keys(), path
        for key, value in then.items():
            assert_holds(found[key], value, tolerance, f"{path}.{key}")
    elif isinstance(then, list):
        assert len(found) == len(then), path
        for number, pair in enumerate(zip(found, then, strict=True)):
            assert_holds(*pair, tolerance, f"{path}[{number}]")
    else:
        assert found == (pytest.approx(then, **tolerance) if type(then) is float else then), path
