"""Bundled messages that stand for what a site's own sample may lack.

Half of them hold a fit to its base model's judgment, and the other half check the result.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upstander_common.task import usually_harmless
from upstander_detector.sentences.bundled import bundled_examples
from upstander_detector.sentences.frames import read


class Public(NamedTuple):
    texts: list[str]
    kinds: NDArray[np.str_]
    """Each is `ordinary`, `abuse` or `threat`."""

    @property
    def harmful(self) -> NDArray[np.bool_]:
        return np.asarray(self.kinds != "ordinary")


def anchors() -> Public:
    return _half(0)


def probes() -> Public:
    return _half(1)


@cache
def _half(which: int) -> Public:
    rows = [(row["text"], row["label"]) for row in read(Path(__file__).with_name("public.tsv"))]
    for place, example in enumerate(bundled_examples()):
        if usually_harmless([example.label]):
            rows += [(example.row.text, "ordinary")] * (place % 2 == 0)
        else:
            rows += [(example.row.text, "abuse")] * (place % 5 == 0)
    texts, kinds = zip(*rows[which::2], strict=True)
    return Public(list(texts), np.array(kinds))
