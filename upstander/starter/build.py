"""From a folder of corpora to a starter's folder."""

import copy
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from upstander.starter import calibrate, corpora, mixture, targets, teacher
from upstander.starter.card import card
from upstander.starter.geometry import write_geometry
from upstander.starter.recipes import TEACHER_ROWS, Recipe
from upstander.starter.sources import SOURCES
from upstander.starter.train import Student
from upstander_common.errors import UpstanderError
from upstander_common.formats.files import check_unused
from upstander_common.task import ATTRIBUTES
from upstander_detector.evaluation.calibration import logarithms
from upstander_detector.model import change
from upstander_detector.model.hub import locate
from upstander_detector.model.starters import MANIFEST, WEIGHTS, Manifest, find
from upstander_detector.scorer import open_model
from upstander_detector.torch.encoder import Encoder

Say = Callable[[str], None]

_CALIBRATION_ROWS = 300


def build(
    recipe: Recipe, data: Path, out: Path, work: Path, device: torch.device, say: Say
) -> None:
    """`work` keeps the teacher's scores and a checkpoint, so that a stopped build goes on."""
    check_unused(out)
    rows = [row for name in SOURCES for row in corpora.read(data, name, "train")]
    say(f"Read {len(rows):,} rows.")
    folder, revision = locate(recipe.encoder, recipe.encoder_revision)
    student = Student(Encoder(folder, device, frozen=False), recipe)
    rows += targets.fragments([row for row in rows if row.corpus != "de_germeval"])
    quotas = {name: round(count * recipe.passes) + 1 for name, count in TEACHER_ROWS.items()}
    examples = targets.examples(
        rows,
        targets.worth_asking(rows, quotas),
        lambda texts: teacher.logits(texts, work / "teacher.jsonl", device, True, say),
    )
    work.mkdir(parents=True, exist_ok=True)
    student.fit(mixture.parts(examples, recipe), work / f"{recipe.key}.pt", say)
    say("Calibrating.")
    finish(student, recipe, revision, data, out)
    write_geometry(out, data)


def finish(student: Student, recipe: Recipe, revision: str, data: Path, out: Path) -> None:
    """The head is calibrated on the rounded weights, which are the ones that will run."""
    cpu = torch.device("cpu")
    start = Encoder(locate(recipe.encoder, revision)[0], cpu).network.state_dict()
    changes = {name: now.detach().cpu() - start[name] for name, now in student.trained.items()}
    if not all(values.isfinite().all() for values in changes.values()):
        raise UpstanderError("training diverged. Build again with a lower --learning-rate.")
    manifest = Manifest(
        name=recipe.name,
        encoder=recipe.encoder,
        encoder_revision=revision,
        languages=recipe.languages,
        attributes=ATTRIBUTES,
    )
    out.mkdir(parents=True, exist_ok=True)
    change.write(out / WEIGHTS, changes, student.head)
    _describe(out, manifest)
    rows = []
    for name in SOURCES.keys() & recipe.rows.keys():
        held_out = corpora.read(data, name, "val")
        rows += random.Random(0).sample(held_out, min(len(held_out), _CALIBRATION_ROWS))
    rows = sorted((row for row in rows if row.answers), key=lambda row: row.text)
    found = open_model(out).scores([row.text for row in rows])
    harmful = np.subtract(*logarithms(found.scores).T)
    lines = calibrate.fit(rows, np.column_stack([harmful, found.attributes]))
    slopes, shifts = torch.from_numpy(lines).float().T
    head = copy.deepcopy(student.head).cpu().requires_grad_(False)
    head.weight *= slopes[:, None]
    head.bias.mul_(slopes).add_(shifts)
    change.write(out / WEIGHTS, changes, head)
    _describe(out, manifest.model_copy(update={"sha256": find(out).revision}))
    (out / "README.md").write_text(card(recipe, revision), encoding="utf-8")


def _describe(out: Path, manifest: Manifest) -> None:
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
