"""From trained weights to a starter's folder, and from starters' folders to an ensemble's."""

import random
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from upstander.starter import calibrate, corpora, teacher
from upstander.starter.card import card
from upstander.starter.mixture import READING
from upstander.starter.recipes import Recipe
from upstander.starter.train import Student
from upstander_common.errors import UpstanderError
from upstander_common.formats.transaction import new_folder
from upstander_detector.model import change, starters
from upstander_detector.model.hub import locate
from upstander_detector.model.starters import OUTPUTS

_CALIBRATION_ROWS, _CALIBRATION_WORDS = 250, 60
_CLEARLY_ALLOWED = 0.4


def finish(student: Student, recipe: Recipe, data: Path, out: Path, say: teacher.Say) -> None:
    """The head is calibrated on the rounded weights, which are the ones that will run."""
    changes, head = student.changes(), student.head
    if not all(values.isfinite().all() for values in changes.values()):
        raise UpstanderError("training diverged. Build again with a lower --learning-rate.")
    manifest = starters.Manifest(
        name=recipe.name,
        encoder=recipe.encoder,
        encoder_revision=locate(recipe.encoder, recipe.encoder_revision)[1],
        languages=recipe.languages,
        attributes=OUTPUTS[1:],
        reading=READING,
    )
    (uncalibrated := out.with_name(f"{out.name}-uncalibrated")).mkdir(exist_ok=True)
    change.write(uncalibrated / starters.WEIGHTS, changes, head)
    _describe(uncalibrated / starters.MANIFEST, manifest)

    rows = []
    for name in sorted(recipe.rows.keys() - {"words", "civil_sentences", *corpora.EVERYDAY}):
        short = [r for r in corpora.read(data, name, "val") if r.words <= _CALIBRATION_WORDS]
        rows += random.Random(0).sample(short, min(len(short), _CALIBRATION_ROWS))
    everyday = _logits(uncalibrated, _everyday(data), say)
    logits = _logits(uncalibrated, [row.text for row in rows], say)
    lines = calibrate.fit(rows, logits, everyday, recipe.flagged)
    with torch.no_grad():
        slopes, shifts = head.bias.new_tensor(lines).T
        head.weight *= slopes[:, None]
        head.bias.mul_(slopes).add_(shifts)
    with new_folder(out) as folder:
        change.write(folder / starters.WEIGHTS, changes, head)
        rules = calibrate.rules(everyday * lines[:, 0] + lines[:, 1])
        revision = starters.Starter(folder, manifest).revision
        manifest = manifest.model_copy(update=dict(rules) | {"sha256": revision})
        _describe(folder / starters.MANIFEST, manifest)
        (folder / "README.md").write_text(card(recipe, manifest.encoder_revision), encoding="utf-8")
    shutil.rmtree(uncalibrated)


def describe_ensemble(
    name: str, members: Mapping[str, Path], data: Path, out: Path, say: teacher.Say
) -> None:
    """`members` gives what the ensemble calls each starter, and its folder in the build's work."""
    everyday = np.mean([_logits(folder, _everyday(data), say) for folder in members.values()], 0)
    rules: dict[str, Any] = dict(calibrate.rules(everyday)) | {"clearly_allowed": _CLEARLY_ALLOWED}
    revisions = {member: starters.find(folder).revision for member, folder in members.items()}
    _describe(out / starters.ENSEMBLE, starters.Ensemble(name=name, members=revisions, **rules))


def _everyday(data: Path) -> list[str]:
    return [row.text for name in corpora.EVERYDAY for row in corpora.read(data, name, "val")]


def _logits(starter: Path, texts: list[str], say: teacher.Say) -> NDArray[np.float64]:
    cache = starter.with_name(f"{starter.name}.jsonl")
    return teacher.starter_logits(starter, texts, cache, say).astype(np.float64)


def _describe(path: Path, manifest: starters.Manifest | starters.Ensemble) -> None:
    path.write_text(manifest.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")
