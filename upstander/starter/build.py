"""From a folder of corpora to a starter's folder, by way of the starters that it learns from."""

import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import transformers
from scipy.special import expit, logit

from upstander.starter import corpora, distress, mining, mixture, pool, targets
from upstander.starter.basis import public_texts, write_basis
from upstander.starter.finish import describe_ensemble, finish
from upstander.starter.geometry import write_geometry
from upstander.starter.recipes import ENSEMBLE, Recipe, Stage
from upstander.starter.sources import SOURCES
from upstander.starter.targets import Example, Opinion
from upstander.starter.teacher import Say
from upstander.starter.train import Student
from upstander_common.formats.transaction import new_folder
from upstander_detector.model.hub import locate
from upstander_detector.model.starters import OUTPUTS, WEIGHTS, folder_of

_TEACHERS_SHARE = 0.5


@dataclass
class Builder:
    """`work` keeps scores, checkpoints and finished starters, so that a stopped build goes on."""

    data: Path
    work: Path
    device: torch.device
    say: Say

    def __post_init__(self) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()

    def write(self, recipe: Recipe, out: Path) -> None:
        with new_folder(out) as staged:
            self._copy(recipe, staged)

    def write_ensemble(self, members: Sequence[Recipe], out: Path) -> None:
        """Each member is a starter in a folder of its own, inside the ensemble's."""
        with new_folder(out) as staged:
            for recipe in members:
                self._copy(recipe, staged / recipe.name)
            named = {str(out.resolve() / recipe.name): self.folder(recipe) for recipe in members}
            describe_ensemble(ENSEMBLE, named, self.data, staged, self.say)

    def folder(self, recipe: Stage) -> Path:
        """Of a shipped starter, or of one that is built unless `work` has it."""
        if isinstance(recipe, str):
            return folder_of(recipe)
        if not (folder := self.work / recipe.key).exists():
            finish(self._trained(recipe), recipe, self.data, folder, self.say)
        return folder

    def _copy(self, recipe: Recipe, out: Path) -> None:
        shutil.copytree(self.folder(recipe), out, dirs_exist_ok=True)
        write_geometry(out, texts := public_texts(self.data))
        write_basis(out, texts, self.device)

    def _trained(self, recipe: Recipe) -> Student:
        self.say(f"Building {recipe.name} from {sum(map(len, self._rows.values())):,} rows.")
        start = self.folder(recipe.start) / WEIGHTS if recipe.start else None
        encoder, _ = locate(recipe.encoder, recipe.encoder_revision)
        student = Student(encoder, start, recipe, self.device)
        if (checkpoint := self.work / f"{recipe.key}.pt").exists():
            student.restore(checkpoint)
        if student.done < mixture.PARTS:
            parts = mixture.parts(self._examples(recipe), recipe)
            self.say(f"Training {recipe.name} on {sum(map(len, parts)):,} rows.")
            student.fit(parts, checkpoint, self.say)
        return student

    def _examples(self, recipe: Recipe) -> list[Example]:
        examples = self._distilled(mixture.drawn(self._pool, recipe), recipe)
        examples += mixture.added(self._pool, recipe)
        for name, count in recipe.posts.items():
            examples += distress.examples(
                self._rows[name], recipe.count(count), recipe.chance(name)
            )
        everyday = [example for source in mining.SOURCES for example in self._pool[source]]
        everyday += distress.noes(self._rows["suicidal_posts"], random.Random(0))
        for miner in recipe.miners:
            count = recipe.count(recipe.mined) // len(recipe.miners)
            examples += mining.mistakes(everyday, self._opinions(miner, everyday), count)
        return examples

    def _distilled(self, examples: list[Example], recipe: Recipe) -> list[Example]:
        """The teachers read the rows whose targets are least sure."""
        if not recipe.teachers:
            return examples
        examples = sorted(examples, key=lambda example: abs(example.value("harmful") - 0.45))
        read = examples[: recipe.count(recipe.taught)]
        every = [self._opinions(teacher, read) for teacher in recipe.teachers]
        chances = [[[opinion[name] for name in OUTPUTS] for opinion in each] for each in every]
        means = expit(np.mean(logit(chances), 0)).tolist()
        return [
            targets.distilled(example, dict(zip(OUTPUTS, mean, strict=True)), _TEACHERS_SHARE)
            for example, mean in zip(read, means, strict=True)
        ] + examples[len(read) :]

    def _opinions(self, starter: Stage, examples: Sequence[Example]) -> list[Opinion]:
        texts = [example.text for example in examples]
        return pool.opinions(self.folder(starter), texts, self.work, self.say)

    @cached_property
    def _rows(self) -> dict[str, list[corpora.Row]]:
        return {name: corpora.read(self.data, name, "train") for name in SOURCES}

    @cached_property
    def _pool(self) -> pool.Pool:
        rows = [row for each in self._rows.values() for row in each]
        return pool.labelled(rows, self.work, self.device, self.say)
