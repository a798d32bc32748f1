"""A detector over a file, a batch at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from upstander_client.data.clean import MAX_CHARACTERS, check_labels
from upstander_client.data.table import Row, Table
from upstander_client.model.metrics import evaluation
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_client.detector import Detector, Verdict

_BATCH = 512


def verdicts(detector: "Detector", rows: Iterable[Row]) -> Iterator[tuple[Row, "Verdict"]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, _BATCH)):
        for row in batch:
            if len(row.text) > MAX_CHARACTERS:
                raise UpstanderError(
                    f"row {row.number} has {len(row.text):,} characters, "
                    f"and a message may have {MAX_CHARACTERS:,}."
                )
        yield from zip(batch, detector.predict(row.text for row in batch), strict=True)


def evaluate(detector: "Detector", table: Table) -> dict[str, Any]:
    """Every row with a text and a label counts, repeated or not."""
    skipped: Counter[str] = Counter()

    def usable() -> Iterator[Row]:
        for row in table:
            if len(row.text) > MAX_CHARACTERS:
                skipped["too_long"] += 1
            elif not row.text.strip() or not row.label:
                skipped["no_label" if row.text.strip() else "empty"] += 1
            else:
                check_labels(table.path, [row.label], detector.labels)
                yield row

    truth, scores = [], []
    for row, verdict in verdicts(detector, usable()):
        truth.append(detector.labels.index(row.label))
        scores.append(np.array(list(verdict.scores.values())))
    if not truth:
        raise UpstanderError(f"{table.path}: no row has both a message and a label.")
    return evaluation(np.array(truth), np.array(scores), detector.labels) | {"skipped": {**skipped}}
