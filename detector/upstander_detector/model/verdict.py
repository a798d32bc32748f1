"""The one rule from windows' logits to a message's scores, for verdicts and training alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upstander_detector.model.reader import Reader

Logits = NDArray[np.floating]
Scores = NDArray[np.float64]


class Scored(NamedTuple):
    """A row for each message. Each attribute has its own deciding window, and is a logit."""

    scores: Scores
    windows: list[str]
    attributes: Scores
    attribute_windows: list[list[str]]


def verdicts(
    logits: Logits, counts: Sequence[int], harmless: Sequence[int], length_penalty: float
) -> tuple[Scores, list[int]]:
    """Each message's probabilities and its deciding window, given how many windows each has.

    That window is the most harmful or, with no harmless label, the clearest.
    """
    logs, calm = log_softmax(logits.astype(np.float64)), list(harmless)
    urgency = -np.logaddexp.reduce(logs[:, calm], 1) if calm else logs.max(1)
    starts = np.cumsum([0, *counts])[:-1].tolist()
    spans = zip(starts, counts, strict=True)
    chosen = [s + int(urgency[s : s + n].argmax()) if n > 1 else s for s, n in spans]
    best = logs[chosen]
    best[:, calm] += _discounts(counts, length_penalty)
    return np.exp(log_softmax(best)), chosen


def scored(
    normalised: Sequence[str],
    reader: Reader,
    logits_of: Callable[[Sequence[str]], Logits],
    labels: int,
    harmless: Sequence[int],
) -> Scored:
    """As `verdicts`, from whole messages. A window that occurs twice is run once.

    Any logits after those of the labels are attributes', and each follows the same rule.
    """
    by_message = [reader.windows(text) for text in normalised]
    every = [window for parts in by_message for window in parts]
    place = {window: i for i, window in enumerate(dict.fromkeys(every))}
    logits = logits_of(list(place))[[place[window] for window in every]]
    counts, penalty = [len(parts) for parts in by_message], reader.rules.length_penalty
    scores, chosen = verdicts(logits[:, :labels], counts, harmless, penalty)
    starts, others = np.cumsum([0, *counts])[:-1], logits[:, labels:]
    attributes = np.maximum.reduceat(others, starts) - _discounts(counts, penalty)
    windows = [
        [parts[i] for i in others[start : start + len(parts)].argmax(0)]
        if len(parts) > 1
        else parts * others.shape[1]
        for start, parts in zip(starts, by_message, strict=True)
    ]
    return Scored(scores, [every[i] for i in chosen], attributes, windows)


def log_softmax(logits: Scores) -> Scores:
    logs: Scores = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    return logs


def sigmoid(logits: Logits) -> Scores:
    return np.exp(-np.logaddexp(0, -logits), dtype=np.float64)


def _discounts(counts: Sequence[int], length_penalty: float) -> Scores:
    """What length takes off the log-odds: many windows are many chances of a false alarm."""
    return length_penalty * np.log((np.array(counts, np.float64) + 1) / 2)[:, None]
