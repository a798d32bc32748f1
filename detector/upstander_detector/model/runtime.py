"""What every way of running a model offers."""

from collections.abc import Sequence
from typing import Literal, Protocol

from upstander_detector.model.reader import Reader
from upstander_detector.model.verdict import Logits

Output = Literal["logits", "features", "pooled"]
"""The logits are by label and then by attribute. The features are what the trained head reads, with
the logits after them. The pooled states are what the members give.
"""


class Runtime(Protocol):
    """Any number of threads may call it at once."""

    reader: Reader
    together: int
    """How many messages to prepare at a time."""

    def run(self, windows: Sequence[str], output: Output, first_only: bool = False) -> Logits:
        """A row for each window, from every member or from the first alone."""
