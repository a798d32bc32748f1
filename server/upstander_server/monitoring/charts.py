"""Where the marks of the report's charts go, in the units of an SVG view box."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 480, 220
LEFT, RIGHT, TOP, BOTTOM = 56, 468, 12, 182


@dataclass(frozen=True)
class Chart:
    """`points` are x, y and the y of each end of an interval."""

    points: list[tuple[float, float, float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    divider: float | None


def by_round(
    values: Sequence[tuple[int, float, float]],
    rounds: int,
    label: Callable[[float], str],
    ceiling: float = math.inf,
    divider: int | None = None,
) -> Chart:
    """`values` are a round, its value and a margin. With no `ceiling`, the axis starts at zero."""
    low = max(min(value - margin for _, value, margin in values), 0) if ceiling < math.inf else 0
    high = min(max(value + margin for _, value, margin in values), ceiling)
    step = _round_step(max(high - low, 0.04 if ceiling < math.inf else 1e-3) / 4)
    first = math.floor(min(low, ceiling - step) / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)

    def x(number: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * number / rounds, 1)

    def y(value: float) -> float:
        share = min(max((value / step - first) / (last - first), 0), 1)
        return round(BOTTOM - (BOTTOM - TOP) * share, 1)

    return Chart(
        [(x(n), y(value), y(value - margin), y(value + margin)) for n, value, margin in values],
        [(x(n), str(n)) for n in range(0, rounds + 1, max(int(_round_step(rounds / 5)), 1))],
        [(y(i * step), label(i * step)) for i in range(first, last + 1)],
        None if divider is None else x(divider + 0.5),
    )


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
