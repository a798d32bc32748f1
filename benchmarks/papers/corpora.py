"""The public data sets, each as training, validation and test examples with no message in two."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from upstander_common.unit import open_position
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.table import Table
from upstander_detector.text.normalise import normalise

Examples = list[Example]

_PUBLISHED_SPLITS = {
    "sosnet": ("train.csv", "val.csv", "test.csv"),
    "hatexplain": ("train.csv", "val.jsonl", "test.jsonl"),
}
# The file, and the percentages to train and to validate on.
_SPLIT_BY_HASH = {
    "davidson": ("labeled_data.csv", 70, 10),
    "mendeley": ("kaggle_parsed_dataset.csv", 70, 10),
    "sentiment140": ("subset.csv", 75, 5),
}
_HARMLESS = {
    "sosnet": "not_cyberbullying",
    "hatexplain": "normal",
    "davidson": "2",
    "mendeley": "0",
    "sentiment140": "4",
}


@dataclass(frozen=True)
class Data:
    """`most` limits the training, validation and test rows. With `binary`, harmful or not."""

    name: str
    most: tuple[int, int, int] | None = None
    binary: bool = False

    def read(self, folder: Path, whole: bool) -> "Split":
        parts = _read(folder / self.name, self.name)
        if self.most and not whole:
            parts = [part[:count] for part, count in zip(parts, self.most, strict=True)]
        if self.binary:
            names = {True: "none", False: "harmful"}
            parts = [
                [relabelled(e, label=names[e.label == _HARMLESS[self.name]]) for e in part]
                for part in parts
            ]
        return Split(*parts)


@dataclass(frozen=True)
class Split:
    train: Examples
    val: Examples
    test: Examples

    def folds(self, count: int, seed: int) -> Iterator["Split"]:
        """Stratified, over the training and test rows together. Validation stays apart."""
        rows = self.train + self.test
        parts = StratifiedKFold(count, shuffle=True, random_state=seed)
        for train, test in parts.split(rows, [e.label for e in rows]):
            yield Split([rows[i] for i in train], self.val, [rows[i] for i in test])


def oversampled(examples: Sequence[Example], seed: int) -> Examples:
    """Random copies bring each label up to the commonest. Each copy is a unit of its own."""
    random, by_label = np.random.default_rng(seed), dict[str, Examples]()
    for example in examples:
        by_label.setdefault(example.label, []).append(example)
    most = max(map(len, by_label.values()))
    copies = [
        rows[i]
        for rows in by_label.values()
        for i in random.integers(len(rows), size=most - len(rows))
    ]
    return [*examples, *(relabelled(e, author=f"copy {n}") for n, e in enumerate(copies))]


def relabelled(example: Example, **changes: str) -> Example:
    return replace(example, row=replace(example.row, **changes))


def targets(folder: Path, examples: Sequence[Example]) -> dict[str, list[int]]:
    """Which examples HateXplain's annotators found to be about each group."""
    files = (folder / "hatexplain" / name for name in _PUBLISHED_SPLITS["hatexplain"][1:])
    posts = [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
    named = {normalise(post["text"]).text: post["targets"] for post in posts}
    groups: dict[str, list[int]] = {}
    for place, example in enumerate(examples):
        for group in set(named.get(example.text, ())) - {"None", "Other"}:
            groups.setdefault(group, []).append(place)
    return groups


@cache
def _read(folder: Path, name: str) -> list[Examples]:
    """In the order of a hash, so that the first rows of a part are a fair sample of it."""
    if name in _PUBLISHED_SPLITS:
        parts = [clean(Table(folder / file)).examples for file in _PUBLISHED_SPLITS[name]]
        held = {e.identity for part in parts[1:] for e in part}
        parts[0] = [e for e in parts[0] if e.identity not in held]
    else:
        (file, train, val), parts = _SPLIT_BY_HASH[name], [[], [], []]
        for example in (e for e in clean(Table(folder / file)).examples if len(e.labels) == 1):
            place = 100 * open_position(f"split {example.identity}")
            parts[(place >= train) + (place >= train + val)].append(example)
    return [sorted(part, key=lambda e: open_position(f"order {e.identity}")) for part in parts]
