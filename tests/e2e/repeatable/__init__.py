import os
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def repeating_noise(scratch, *first):
    """Yields the environment for a simulation. The folders `first` lead its PYTHONPATH."""
    notes = scratch / "repeated.txt"
    paths = [*first, Path(__file__).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    yield os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "REPEATED": str(notes)}
    assert "site-01 32" in notes.read_text().splitlines()
