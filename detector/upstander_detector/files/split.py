"""Shards for a simulation."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from upstander_detector.files.clean import Example
from upstander_detector.files.labels import ANY_OF


def shards(
    examples: Sequence[Example], sites: int, alpha: float | None, seed: int
) -> list[list[Example]]:
    """Deal out each label by Dirichlet(`alpha`) shares, or evenly. An author stays at one site."""
    units: dict[str, list[Example]] = {}
    for example in examples:
        units.setdefault(example.unit, []).append(example)
    by_label: dict[str, list[list[Example]]] = {}
    for unit in units.values():
        by_label.setdefault(unit[0].label, []).append(unit)
    random = np.random.default_rng(seed)
    result: list[list[Example]] = [[] for _ in range(sites)]
    dealt = 0
    for _, group in sorted(by_label.items()):
        if alpha is None:
            homes = (dealt + np.arange(len(group))) % sites
        else:
            ends = np.cumsum(random.dirichlet(np.full(sites, alpha)))[:-1] * len(group)
            homes = np.searchsorted(ends, np.arange(len(group)) + 0.5)
        for unit, home in zip(group, random.permutation(homes), strict=True):
            result[home] += unit
        dealt += len(group)
    return result


def write_csv(path: Path, examples: Iterable[Example], authors: bool = False) -> None:
    """Text that a spreadsheet would run as a formula gets a space in front, which reading drops."""
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(["text", "label", "author"][: 2 + authors])
        for example in examples:
            label = ANY_OF.join(sorted(example.labels))
            cells = [example.row.text, label, example.row.author][: 2 + authors]
            writer.writerow([f" {c}" if c.startswith(tuple("=+-@\t\r")) else c for c in cells])
