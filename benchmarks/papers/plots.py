"""A table as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks.papers.cell import Table

Lines = list[dict[str, Any]]

_TITLES = {"accuracy": "Accuracy, %", "macro_f1": "Macro F1, %"}


def plot(name: str, table: Table, lines: Lines, path: Path) -> None:
    height = 1.5 + 0.32 * len(lines) if table.plot == "lines" else 4.5
    figure = Figure((8, height), dpi=120, layout="constrained")
    axes = figure.subplots()
    {"lines": _by_line, "bytes": _by_bytes, "losses": _losses}[table.plot](
        axes, table.figure, lines
    )
    runs = len(lines[0]["runs"])
    axes.set_title(f"{name}: " + (f"mean of {runs} runs" if runs > 1 else "one run"), loc="left")
    axes.grid(alpha=0.3)
    if len(axes.get_legend_handles_labels()[1]) > 1:
        figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)


def _points(lines: Lines, test: str, figure: str) -> tuple[list[float], list[float]]:
    found = [line["tests"][test][figure] for line in lines]
    return [100 * f["mean"] for f in found], [100 * (f["sd"] or 0) for f in found]


def _by_line(axes: Axes, figure: str, lines: Lines) -> None:
    for test in dict.fromkeys(test for line in lines for test in line["tests"]):
        places = [place for place, line in enumerate(lines) if test in line["tests"]]
        means, deviations = _points([lines[place] for place in places], test, figure)
        axes.errorbar(means, places, xerr=deviations, fmt="o", capsize=3, label=f"tested on {test}")
    axes.set_yticks(range(len(lines)), [line["name"] for line in lines])
    axes.set(xlabel=f"{_TITLES[figure]}, ± one standard deviation", ylim=(len(lines) - 0.5, -0.5))


def _by_bytes(axes: Axes, figure: str, lines: Lines) -> None:
    for reference in dict.fromkeys(line["against"] for line in lines):
        group = [line for line in lines if line["against"] == reference]
        means, deviations = _points(group, next(iter(group[0]["tests"])), figure)
        sizes = [line["largest_update_bytes"] for line in group]
        axes.errorbar(sizes, means, deviations, fmt="o-", capsize=3, label=reference.split(",")[0])
    axes.set(xscale="log", xlabel="Bytes in an update", ylabel=_TITLES[figure])


def _losses(axes: Axes, _: str, lines: Lines) -> None:
    for number, line in enumerate(lines):
        curves = [run["losses"] for run in line["runs"]]
        for kind, style in (("training", "--"), ("validation", "o-")):
            points = [[(point["round"], point[kind]) for point in curve] for curve in curves]
            shortest = min(map(len, points))
            rounds, losses = np.mean([curve[:shortest] for curve in points], 0).T
            axes.plot(rounds, losses, style, color=f"C{number}", label=f"{line['name']}: {kind}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Round", ylabel="Cross-entropy")
