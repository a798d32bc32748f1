"""A detector over a file, a batch at a time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import UpstanderError
from upstander_detector.evaluation.bias import bias
from upstander_detector.evaluation.calibration import harm_of, tempered
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.files.clean import MAX_CHARACTERS, check_labels
from upstander_detector.files.labels import ANY_OF
from upstander_detector.files.table import Row, Table, log
from upstander_detector.local.labels import harmless_by_name, meanings
from upstander_detector.local.sampling import looks_queued
from upstander_detector.model import starters
from upstander_detector.model.stored import StoredModel
from upstander_detector.text.normalise import normalise

if TYPE_CHECKING:
    from upstander_detector.detector import Detector, Verdict
    from upstander_detector.scorer import Scorer

MAX_GROUPS = 200
_BATCH = 512
_EXPORTED = "text", "label", "time", "id"
QUEUED = (
    "these look like a queue's decisions. The model chose those messages, so they hardly hold any "
    "that it allows, and cannot show how many it misses."
)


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


def truth_of(row: Row, scores: Mapping[str, float]) -> int:
    """The position of a row's label. Any of several is right, so the likeliest is taken."""
    return list(scores).index(max(sorted(row.labels), key=scores.__getitem__))


def is_unclear(row: Row, harmless: Collection[str]) -> bool:
    """It may be harmless and may be harmful, so no verdict on it is a false alarm or a miss."""
    return len({label in harmless for label in row.labels}) > 1


def in_models_labels(
    table: Table, model: StoredModel
) -> tuple[list[Row], dict[str, frozenset[str]]]:
    """The rows, and what each of the file's labels was taken to mean. A starter tells only harmful
    from harmless, so it takes a file with any labels.
    """
    rows = list(table)
    found = {label for row in rows for label in row.labels}
    meant = meanings(model, found)
    if model.labels == starters.LABELS and (unknown := found - meant.keys()):
        if not (harmless := harmless_by_name(found)):
            raise UpstanderError(
                f"{table.name}: which of the labels {_some(found)} are harmless? "
                "Rename each to harmful or none with --label-map."
            )
        log.info(
            "Counting %s as harmless, and %s as harmful.", _some(harmless), _some(found - harmless)
        )
        meant |= {label: frozenset([model.labels[label in harmless]]) for label in unknown}
    check_labels(table.name, found - meant.keys(), model.labels)

    def relabelled(row: Row) -> Row:
        stated = {
            ANY_OF.join(sorted({n for k in any_of for n in meant[k]})) for any_of in row.stated
        }
        return row.relabelled(*sorted(stated)) if stated else row

    return list(map(relabelled, rows)), meant


def is_queued(table: Table, model: "Scorer", harm: NDArray[np.float64]) -> bool:
    """Whether the file holds a queue's decisions. `harm` is uncalibrated, and is that of its
    harmless rows which are not danger.
    """
    from upstander_detector.detector import Detector
    from upstander_detector.local.check import Answers, knows_abuse
    from upstander_detector.local.public import probes

    own = Detector(model)
    return table.reading.header[:4] == _EXPORTED or (
        looks_queued(harm, own.calibration.review) and knows_abuse(Answers.of(own, probes().texts))
    )


def _some(labels: Collection[str]) -> str:
    return (
        ", ".join(repr(label[:40]) for label in sorted(labels)[:10]) + ", …" * (len(labels) > 10)
        or "nothing"
    )


def evaluate(detector: "Detector", table: Table) -> dict[str, Any]:
    """Every row with a text and a label counts, repeated or not."""
    # That brings scikit-learn, which verdicts do not need.
    from upstander_detector.evaluation.metrics import evaluation, harm_figures

    skipped: Counter[str] = Counter()
    groups: defaultdict[str, list[int]] = defaultdict(list)

    def usable() -> Iterator[Row]:
        for row in in_models_labels(table, detector.model.stored)[0]:
            if len(row.text) > MAX_CHARACTERS:
                skipped["too_long"] += 1
            elif not row.text.strip() or not row.label:
                skipped["no_label" if row.text.strip() else "empty"] += 1
            elif is_unclear(row, detector.harmless):
                skipped["conflicting_labels"] += 1
            else:
                yield row

    numbers, rows, actions, doubted = [], [], [], []
    for position, (row, verdict) in enumerate(verdicts(detector, usable())):
        numbers.append(truth_of(row, verdict.scores))
        rows.append(np.array(list(verdict.scores.values())))
        actions.append(verdict.action)
        doubted.append(bool(detector.model.rules.doubts_in(verdict.attributes)))
        for group in sorted(row.groups) if "group" in table.reading.columns else _named(row):
            groups[group].append(position)
        if len(groups) > MAX_GROUPS:
            raise UpstanderError(
                f"{table.name}: the group column names more than {MAX_GROUPS} groups, "
                "which is the limit. Check --group-column, or merge some."
            )
    if not numbers:
        raise UpstanderError(f"{table.name}: no row has both a message and a label.")
    truth, scores = np.array(numbers), np.array(rows)
    harmless = np.isin(detector.labels, detector.harmless)
    harmful, harm = ~harmless[truth], harm_of(scores, harmless)
    figures = harm_figures(harmful, harm, *(np.equal(actions, a) for a in ("flag", "allow")))
    untempered = harm_of(tempered(scores, 1 / detector.calibration.temperature), harmless)
    if detector.harmless and is_queued(table, detector.model, untempered[~(harmful | doubted)]):
        log.warning("Warning: %s: %s Its error rates are left out.", table.name, QUEUED)
        rates = dict.fromkeys(figures.keys() - {"auc", "intervals"})
        figures |= rates | {"intervals": figures["intervals"] | rates}
    return evaluation(truth, scores, detector.labels) | {
        "harm": figures,
        "bias": bias(harmful, harm, groups),
        "skipped": {**skipped},
    }


def _named(row: Row) -> set[str]:
    """As the model reads it, so a disguised term counts and one inside a link does not."""
    return named_groups(normalise(row.message).text)
