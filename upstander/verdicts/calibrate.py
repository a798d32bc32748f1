"""Fit and store a site's calibration from a file."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from upstander.verdicts.scoring import QUEUED, in_models_labels, is_queued, is_unclear, truth_of
from upstander_common.errors import UpstanderError
from upstander_common.formats.transaction import transaction
from upstander_detector.detector import Detector
from upstander_detector.evaluation.calibration import (
    CalibrationFile,
    Sample,
    calibration_path,
    harm_of,
    tempered,
)
from upstander_detector.evaluation.fit import Targets, fit_calibration
from upstander_detector.evaluation.metrics import harm_figures
from upstander_detector.evaluation.reliability import Reliability
from upstander_detector.files.clean import clean
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Table
from upstander_detector.local.check import Answers
from upstander_detector.local.thresholds import Judged, Labelled, Rates, checked
from upstander_detector.model.personal_folder import personal_of
from upstander_detector.scorer import open_model


def calibrate_site(folder: Path, data: Path, columns: Columns, targets: Targets) -> dict[str, Any]:
    """Copies of a message count once, since they are no further evidence. A site's personal model
    gets the same error rates as its shared one.
    """
    model, table, path = open_model(folder), Table(data, columns), calibration_path(folder)
    relabelled, meant = in_models_labels(table, model.stored)
    cleaned = clean(relabelled, harmless=model.harmless)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UpstanderError(
            f"{path} cannot be written. A calibration is kept beside the model's folder, "
            "so copy that folder to a place where you may write."
        )
    if not model.harmless:
        raise UpstanderError("the model has no harmless label, so it raises no false alarms.")
    rows = [e.row for e in cleaned.examples if not is_unclear(e.row, model.harmless)]
    texts, harmless = [row.text for row in rows], np.isin(model.labels, model.harmless)
    harmful = np.array([row.labels.isdisjoint(model.harmless) for row in rows], bool)
    before, doubted = Judged.of(model, texts)
    if is_queued(table, model, harm_of(before, harmless)[~harmful & ~doubted]):
        raise UpstanderError(
            f"{table.name}: {QUEUED} Label a random sample of all messages, or set the queue's "
            "size with serve --per-day."
        )
    targets.check(harmful)
    by_label = (dict(zip(model.labels, scores, strict=True)) for scores in before)
    truth = np.array(list(map(truth_of, rows, by_label)), np.int64)
    fitted = fit_calibration(model.stored.fingerprint, truth, before, harmless, targets)
    after, every = tempered(before, fitted.temperature), np.ones(len(truth))
    calibration = checked(model, fitted, harm_of(after, harmless), harmful)

    calm, sample = set(model.harmless), None
    if data.is_file() or data.is_dir():
        sample = Sample(
            path=str(data.absolute()),
            **{key: getattr(columns, key) for key in ("text", "label", "encoding")},
            renames=columns.new_labels(data),
            harmful=tuple(sorted(label for label in meant if meant[label].isdisjoint(calm))),
            harmless=tuple(sorted(label for label in meant if meant[label] <= calm)),
        )
    if personal := personal_of(folder):
        rates = Rates(Detector(model, calibration), sample, Labelled(texts, harmful))
        stored = CalibrationFile.of(calibration, rates.carried(open_model(personal)), sample)
        with transaction(path.parent) as change:
            stored.write(change.replace(path.name))
            change.remove(calibration_path(personal).name)
    else:
        CalibrationFile.of(calibration, None, sample).write(path)
    return {
        "path": str(path),
        "rows": len(truth),
        "dropped": cleaned.dropped,
        **calibration.model_dump(include={"temperature", "review", "flag"}),
        "tightened": calibration != fitted,
        "personal": personal is not None,
        "calibration_error_before": Reliability(truth, before).error(every),
        "calibration_error": Reliability(truth, after).error(every),
        "harm": harm_figures(
            harmful, *Answers.from_scores(before, doubted, harmless, calibration)[:3]
        ),
    }
