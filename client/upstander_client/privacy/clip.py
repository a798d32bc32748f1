"""One clip over all members."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Covers the rounding of a norm that is computed in float32.
_MARGIN = 1 - 1e-5


def clipped_sum(chunks: Iterable[Tensor], clip: float, size: int) -> NDArray[np.float64]:
    """Guarantee: adding or removing one row moves the result by at most `clip` in L2 norm.

    A row that is not finite counts as zero.
    """
    total = np.zeros(size)
    for rows in chunks:
        norms = torch.linalg.vector_norm(rows, dim=1)
        finite = norms.isfinite()
        if not finite.all():
            rows, norms = rows[finite], norms[finite]
        total += ((_MARGIN * clip / norms).clamp(max=1) @ rows).cpu().numpy()
    return total
