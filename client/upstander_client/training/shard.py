"""A site's examples, ready to train on: in units and windows, with their features."""

import copy
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upstander_client.privacy.query import Contributions, Query, Values
from upstander_client.training.features import Features, blocks
from upstander_client.training.rows import Indices
from upstander_detector.files.clean import Example
from upstander_detector.model.targets import Targets
from upstander_detector.model.verdict import Scores, verdicts
from upstander_detector.torch.ensemble import Ensemble

Targeter = Callable[[Sequence[Example]], Targets]


class Shard:
    """Examples are numbered unit by unit. Building one resets the ensemble's weights."""

    def __init__(
        self,
        examples: Sequence[Example],
        ensemble: Ensemble,
        features: Callable[[Sequence[str]], Features],
        targeter: Targeter,
    ) -> None:
        self._ensemble, self._targeter, windows = ensemble, targeter, list[str]()
        self._spans: dict[str, tuple[int, int]] = {}
        for text in dict.fromkeys(map(self._text, examples)):
            parts = ensemble.reader.windows(text)
            self._spans[text] = len(windows), len(parts)
            windows += parts
        self.features = features(windows)
        self._hold(examples)

    def _hold(self, examples: Sequence[Example]) -> None:
        by_unit: dict[str, list[Example]] = {}
        for example in examples:
            by_unit.setdefault(example.unit, []).append(example)
        self.examples = [example for unit in by_unit.values() for example in unit]
        self.units = list(by_unit)
        self.unit_sizes: Indices = np.array([len(unit) for unit in by_unit.values()], np.int64)
        self.unit_starts: Indices = self.unit_sizes.cumsum() - self.unit_sizes
        self.targets = self._targeter(self.examples)
        self.truths: NDArray[np.bool_] = self.targets[:, : len(self._ensemble.labels)] == 1
        """The labels of which each example has at least one."""
        self.labels: Indices = self.truths.argmax(1)
        spans = np.array([self._spans[self._text(e)] for e in self.examples], np.int64).reshape(
            -1, 2
        )
        self._first, self._counts = spans.T

    def _text(self, example: Example) -> str:
        return example.under(self._ensemble.reader.rules.reading).text

    def part(self, examples: Sequence[Example], targeter: Targeter | None = None) -> "Shard":
        """A shard of some of the same texts, which shares this one's features."""
        part = copy.copy(self)
        part._targeter = targeter or self._targeter
        part._hold(examples)
        return part

    def __len__(self) -> int:
        return len(self.examples)

    def examples_of(self, unit: int) -> Indices:
        return np.arange(self.unit_starts[unit], self.unit_starts[unit] + self.unit_sizes[unit])

    def places(self, examples: Sequence[Example]) -> Indices:
        """The number that each of its own examples has here."""
        numbers = {id(example): number for number, example in enumerate(self.examples)}
        return np.array([numbers[id(example)] for example in examples], np.int64)

    def windows(self, examples: Indices | None = None) -> Indices:
        """Those of each example in turn."""
        chosen = slice(None) if examples is None else examples
        first, counts = self._first[chosen], self._counts[chosen]
        starts: Indices = np.repeat(first - counts.cumsum() + counts, counts)
        return starts + np.arange(len(starts))

    def by_unit(self, values: Values) -> Values:
        """The mean of each unit's examples' rows."""
        sums: Values = np.add.reduceat(values, self.unit_starts) if len(self) else values
        return (sums.T / self.unit_sizes).T

    def deciding_windows(self, examples: Indices) -> Indices:
        """The one window of each example that gives its verdict, and so its gradient.

        Guarantee: each is chosen with no other example in the computation.
        """
        chosen: Indices = self._first[examples]
        for place in np.flatnonzero(self._counts[examples] > 1):
            chosen[place] += self._verdicts(examples[place : place + 1])[1][0]
        return chosen

    def right_and_wrong(self) -> Query:
        """Guarantee: each verdict is reached with no other example in the computation."""

        def contributions(units: Indices) -> Iterator[Contributions]:
            for unit in units:
                alone = blocks(self.examples_of(unit), 1)
                right = np.mean([self.truths[i[0], self._verdicts(i)[0].argmax()] for i in alone])
                yield Contributions.of_rows([unit], np.array([[right, 1 - right]]))

        return Query(self.units, 2, contributions)

    def scores(self) -> Scores:
        """Probabilities by label for every example. Batched, and so never for the mechanism."""
        parts = [self._verdicts(block)[0] for block in blocks(np.arange(len(self)))]
        return np.concatenate([np.empty((0, len(self._ensemble.labels))), *parts])

    def nearest_truths(self, scores: Scores) -> Indices:
        """Of the labels that each example may have, the one with the highest score."""
        nearest: Indices = np.where(self.truths, scores, -1).argmax(1)
        return nearest

    def centres(self) -> dict[str, Tensor]:
        """The mean pooled states. Only for public data: this is not noised."""
        windows, members = self.windows(), self._ensemble.members
        sums = [torch.zeros(member.blocks.width) for member in members]
        for block in blocks(windows):
            for total, states in zip(sums, self.features.frozen(block), strict=True):
                total += states.sum(0)
        return {f"{m.name}.centre": s / len(windows) for m, s in zip(members, sums, strict=True)}

    @torch.no_grad()
    def _verdicts(self, examples: Indices) -> tuple[Scores, list[int]]:
        ensemble, parts = self._ensemble, blocks(self.windows(examples))
        logits = torch.cat([ensemble.head.logits(self.features.kept(part)) for part in parts])
        counts, penalty = self._counts[examples].tolist(), ensemble.reader.rules.length_penalty
        return verdicts(logits.cpu().numpy(), counts, ensemble.harmless, penalty)
