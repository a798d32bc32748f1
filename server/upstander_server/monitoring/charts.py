"""Where the marks of the report's charts go, in the units of an SVG view box."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 480, 232
LEFT, RIGHT, TOP, BOTTOM = 64, 464, 20, 192


@dataclass(frozen=True)
class Rounds:
    """The x axis. The last phase begins after round `divider`."""

    count: int
    divider: int | None
    unapplied: frozenset[int]


@dataclass(frozen=True)
class Point:
    """`low` and `high` are the y of each end of its interval."""

    x: float
    y: float
    low: float
    high: float
    applied: bool


@dataclass(frozen=True)
class Chart:
    """`unapplied` has the left edge and the width of each stretch of such rounds."""

    points: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    divider: float | None
    unapplied: list[tuple[float, float]]


def by_round(
    values: Sequence[tuple[int, float, float, float]],
    rounds: Rounds,
    label: Callable[[float], str],
    ceiling: float = math.inf,
) -> Chart:
    """`values` are a round, its value and that value's interval. With no `ceiling`, the axis
    starts at zero.
    """
    low = min(low for _, _, low, _ in values) if ceiling < math.inf else 0
    high = min(max(high for *_, high in values), ceiling)
    step = _round_step(max(high - low, 0.04 if ceiling < math.inf else 1e-3) / 4)
    first = math.floor(min(low, ceiling - step) / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)

    def x(number: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(number / rounds.count, 1), 1)

    def y(value: float) -> float:
        share = min(max((value / step - first) / (last - first), 0), 1)
        return round(BOTTOM - (BOTTOM - TOP) * share, 1)

    skipped, tick = rounds.unapplied, max(int(_round_step(rounds.count / 5)), 1)
    starts = [x(n - 0.5) for n in sorted(skipped) if n - 1 not in skipped]
    ends = [x(n + 0.5) for n in sorted(skipped) if n + 1 not in skipped]
    return Chart(
        [Point(x(n), y(v), y(low), y(high), n not in skipped) for n, v, low, high in values],
        [(x(n), str(n)) for n in range(0, rounds.count + 1, tick)],
        [(y(i * step), label(i * step)) for i in range(first, last + 1)],
        None if rounds.divider is None else x(rounds.divider + 0.5),
        [(start, max(round(end - start, 1), 1)) for start, end in zip(starts, ends, strict=True)],
    )


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
