"""Fit and store a site's calibration from a file."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from upstander.verdicts.scoring import in_models_labels, is_unclear, truth_of
from upstander_common.errors import UpstanderError
from upstander_detector.detector import Detector
from upstander_detector.evaluation.calibration import (
    calibration_path,
    harm_of,
    save_calibration,
    tempered,
)
from upstander_detector.evaluation.fit import Targets, fit_calibration
from upstander_detector.evaluation.metrics import harm_figures
from upstander_detector.evaluation.reliability import Reliability
from upstander_detector.files.clean import check_labels, clean
from upstander_detector.files.table import Table
from upstander_detector.scorer import open_model


def calibrate_site(folder: Path, table: Table, targets: Targets) -> dict[str, Any]:
    """Copies of a message count once, since they are no further evidence."""
    model = open_model(folder)
    data = clean(in_models_labels(table, model.labels), harmless=model.harmless)
    path = calibration_path(folder)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UpstanderError(
            f"{path} cannot be written. A calibration is kept beside the model's folder, "
            "so copy that folder to a place where you may write."
        )
    check_labels(table.name, data.labels, model.labels)
    if not model.harmless:
        raise UpstanderError("the model has no harmless label, so it raises no false alarms.")
    rows = [e.row for e in data.examples if not is_unclear(e.row, model.harmless)]
    harmless = np.isin(model.labels, model.harmless)
    targets.check(np.array([row.labels.isdisjoint(model.harmless) for row in rows], bool))
    verdicts = Detector(model).predict(row.text for row in rows)
    truth = np.array([truth_of(r, v.scores) for r, v in zip(rows, verdicts, strict=True)], np.int64)
    before = np.array([list(verdict.scores.values()) for verdict in verdicts])
    calibration = fit_calibration(model.stored.fingerprint, truth, before, harmless, targets)
    save_calibration(folder, calibration)
    after, every = tempered(before, calibration.temperature), np.ones(len(truth))
    return {
        "path": str(path),
        "rows": len(truth),
        "dropped": data.dropped,
        **calibration.model_dump(include={"temperature", "review", "flag"}),
        "calibration_error_before": Reliability(truth, before).error(every),
        "calibration_error": Reliability(truth, after).error(every),
        "harm": harm_figures(~harmless[truth], harm_of(after, harmless), calibration),
    }
