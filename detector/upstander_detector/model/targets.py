"""What a site's labels say of a model's."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan.learning import Model

Targets = NDArray[np.int8]
"""A row for each example, and a column for each output: 1 for yes, 0 for no, -1 for not asked."""


def label_targets(
    model: Model, given: Sequence[frozenset[str]], own_labels: Sequence[str] = ()
) -> Targets:
    """`own_labels` are those that the site says it uses. It was not asked about the others."""
    asked = model.looked_for(own_labels)

    @cache
    def row(labels: frozenset[str]) -> list[int]:
        true = model.meaning(labels).labels
        return [1 if label in true else 0 if label in asked else -1 for label in model.labels]

    return np.array([*map(row, given)], np.int8).reshape(-1, len(model.labels))
