"""L-BFGS for a smooth convex function. SciPy's would add a third to the light install's size."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_STEPS, _REMEMBERED, _HALVINGS = 60, 10, 30
_TOLERANCE, _SUFFICIENT = 1e-5, 1e-4


def minimum(objective: Callable[[Values], tuple[float, Values]], point: Values) -> Values:
    """`objective` gives its value and its gradient."""
    pairs: deque[tuple[Values, Values, float]] = deque(maxlen=_REMEMBERED)
    value, gradient = objective(point)
    for _ in range(_STEPS):
        step = _direction(gradient, pairs)
        for _ in range(_HALVINGS):
            lower, slope = objective(point + step)
            if lower <= value + _SUFFICIENT * np.vdot(gradient, step):
                break
            step = step / 2
        else:
            break
        if (curvature := float(np.vdot(step, slope - gradient))) > 0:
            pairs.append((step, slope - gradient, curvature))
        point, gain, value, gradient = point + step, value - lower, lower, slope
        if gain <= _TOLERANCE * max(abs(value), 1):
            break
    return point


def _direction(gradient: Values, pairs: deque[tuple[Values, Values, float]]) -> Values:
    if not pairs:
        return -gradient / max(float(np.linalg.norm(gradient)), 1)
    direction, shares = -gradient, []
    for step, change, curvature in reversed(pairs):
        shares.append(np.vdot(step, direction) / curvature)
        direction = direction - shares[-1] * change
    direction = direction * pairs[-1][2] / np.vdot(pairs[-1][1], pairs[-1][1])
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + (share - np.vdot(change, direction) / curvature) * step
    return direction
