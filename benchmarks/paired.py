"""A paired comparison, as the studies print it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def interval(differences: ArrayLike) -> str:
    """Their mean, and its 95% interval."""
    margin = stats.t.ppf(0.975, np.size(differences) - 1) * stats.sem(differences)
    return f"{np.mean(differences):+.3f} ± {margin:.3f}"
