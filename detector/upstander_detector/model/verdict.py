"""The one rule from windows' logits to a message's scores, for torch, ONNX and training alike."""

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
    logits: Logits, counts: Sequence[int], harmless: Sequence[int]
) -> tuple[Scores, list[int]]:
    """Each message's probabilities and its deciding window, given how many windows each has.

    That window is the most harmful or, with no harmless label, the clearest. Its odds of harm are
    divided by the number of windows that would tile the message. Otherwise a long harmless message
    would nearly always hold one window that is flagged by chance.
    """
    logs, calm = _logs(logits.astype(np.float64)), list(harmless)
    urgency = -np.logaddexp.reduce(logs[:, calm], 1) if calm else logs.max(1)
    starts = np.cumsum([0, *counts])[:-1]
    chosen = [int(s + urgency[s : s + n].argmax()) for s, n in zip(starts, counts, strict=True)]
    best = logs[chosen]
    best[:, calm] += tiling(counts)
    return np.exp(_logs(best)), chosen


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
    counts = [len(parts) for parts in by_message]
    scores, chosen = verdicts(logits[:, :labels], counts, harmless)
    blocks = np.split(logits[:, labels:], np.cumsum(counts)[:-1])
    attributes = np.array([block.max(0) for block in blocks], np.float64) - tiling(counts)
    highest = zip(by_message, (block.argmax(0) for block in blocks), strict=True)
    windows = [[parts[i] for i in places] for parts, places in highest]
    return Scored(scores, [every[i] for i in chosen], attributes, windows)


def tiling(counts: Sequence[int]) -> Scores:
    """What a message's length takes off its log-odds of harm."""
    return np.log((np.array(counts, np.float64) + 1) / 2)[:, None]


def _logs(logits: Scores) -> Scores:
    logs: Scores = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    return logs
