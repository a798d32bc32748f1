"""The demo's corpus and settings, which the compose file uses too."""

from pathlib import Path

from upstander_common.unit import open_position
from upstander_detector.files.split import write_csv
from upstander_detector.sentences.bundled import bundled_examples

# A few hundred messages drown in the noise of ε = 1, which needs tens of thousands.
SETTINGS = (
    "federation.clients=3",
    "federation.participation=1",
    "federation.alpha=5",
    "privacy.epsilon=8",
    "training.public_examples=false",
    "evaluation.holdout=0.2",
)
_HELD_OUT = 0.12


def write_corpus(folder: Path) -> tuple[Path, Path]:
    """A file to train on, and one that is held out."""
    train, held = folder / "train.csv", folder / "test.csv"
    write_csv(train, (e for e in bundled_examples() if open_position(e.unit) >= _HELD_OUT))
    write_csv(held, (e for e in bundled_examples() if open_position(e.unit) < _HELD_OUT))
    return train, held
