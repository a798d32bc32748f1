"""How the rest of the client puts a question about private data to the mechanism."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Values = NDArray[np.float64]
Matrix = NDArray[np.floating]


@dataclass(frozen=True)
class Contributions:
    """A vector for each of some units, held as parts that lie end to end.

    A part is two matrices with a row for each unit, and stands for the outer products of those
    rows. That is the shape of a linear layer's gradient, which so never has to be formed.
    """

    units: Indices
    parts: Sequence[tuple[Matrix, Matrix]]

    @classmethod
    def of_rows(cls, units: Iterable[int], rows: Matrix) -> "Contributions":
        return cls(np.fromiter(units, np.int64), [(np.ones((len(rows), 1)), rows)])


@dataclass(frozen=True)
class Query:
    """`contributions` gets a batch, as positions in `units`, and gives vectors of `size` values.
    A shorter one ends in zeros.

    The one thing that the mechanism cannot check: each vector must be a function of its own unit
    and of public values, whichever other units are in the batch or at the site.
    """

    units: Sequence[str]
    size: int
    contributions: Callable[[Indices], Iterable[Contributions]]
    weights: Values | None = None
    """By unit. They apply after the clip, and can only shorten."""
