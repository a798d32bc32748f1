"""The public, model-written sentences that ship with Upstander."""

from functools import cache
from pathlib import Path

from upstander_detector.files.clean import Example, clean
from upstander_detector.files.table import Table

PATH = Path(__file__).with_name("model_written.tsv")


@cache
def bundled_examples() -> list[Example]:
    return clean(Table(PATH, announce=False)).examples
