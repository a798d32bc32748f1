"""All that a run needs in order to go on, written whole after each round."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import PLAN, ROUNDS
from upstander_common.formats.stored import Format
from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.layout import Layout, Vector
from upstander_server.aggregation.optimiser import Optimiser
from upstander_server.aggregation.screening import Screening, Tallies
from upstander_server.rounds.evaluation import Plateau
from upstander_server.rounds.record import Accuracy, read_rounds
from upstander_server.rounds.roster import Joined
from upstander_server.rounds.selection import Turns

LATEST = "checkpoint.safetensors"
PREVIOUS = "checkpoint.previous.safetensors"


class Progress(BaseModel):
    plan: ResolvedPlan
    stage: Literal["gathering", "training", "trained", "delivering", "complete"] = "gathering"
    round: int = 0
    phase: PhaseName = "heads"
    rounds_in_phase: int = 0
    applied: int = 0
    scored: int = 0
    joined: Joined = Field(default_factory=Joined)
    turns: Turns = Field(default_factory=Turns)
    plateau: Plateau = Field(default_factory=Plateau)
    line: dict[str, Any] | None = None
    """Of `rounds.jsonl`, which is written after the checkpoint."""
    baseline: dict[str, Accuracy] = Field(default_factory=dict)
    accuracy: dict[str, Accuracy] = Field(default_factory=dict)
    """The starting model's and the latest model's, by source."""
    tallies: Tallies = Field(default_factory=Tallies)
    promoted: bool = True
    objection: str | None = None
    """Why the model was not promoted."""
    served: set[int] = Field(default_factory=set)

    @property
    def latest(self) -> dict[str, Accuracy]:
        """Those of `accuracy` that are of the model as it now is."""
        return {key: x for key, x in self.accuracy.items() if x.round in (self.round, None)}


@dataclass
class Checkpoint:
    progress: Progress
    optimiser: Optimiser = field(default_factory=lambda: Optimiser(np.zeros(0, np.float32), 0, 0))
    screening: Screening = field(default_factory=lambda: Screening(Tallies(), 0, 1))

    def enter(self, phase: PhaseName, start: Vector) -> None:
        progress = self.progress
        progress.phase, progress.rounds_in_phase, progress.plateau = phase, 0, Plateau()
        progress.tallies = Tallies()
        self.optimiser = Optimiser.begin(progress.plan, phase, start, self.optimiser.origin)
        self.screening = _screening(progress, None)

    def save(self, folder: Path, new_round: bool = False) -> None:
        """Guarantee: whenever this is cut short, the folder holds this state or the one before."""
        text = np.frombuffer(self.progress.model_dump_json().encode(), np.uint8)
        tensors: dict[str, np.ndarray] = {"progress": text, "sums": self.screening.sums}
        tensors |= self.optimiser.tensors()
        tensors |= {"format": np.array([Format.CHECKPOINT.version]), "sha256": _seal(tensors)}
        try:
            write_atomically(folder / LATEST, safetensors.save(tensors), old=folder / PREVIOUS)
            if new_round:
                with (folder / ROUNDS).open("a", encoding="utf-8") as file:
                    file.write(json.dumps(self.progress.line) + "\n")
        except OSError as error:
            raise UpstanderError(
                f"round {self.progress.round} cannot be saved in {folder}: {error.strerror}. The "
                "last good checkpoint is kept. Make room, and start the server again to resume."
            ) from None

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint | None":
        for name in (LATEST, PREVIOUS):
            try:
                return cls._parse((folder / name).read_bytes(), folder / name)
            except FileNotFoundError:
                continue
        return None

    @classmethod
    def resume(cls, folder: Path, plan: ResolvedPlan) -> "Checkpoint":
        """Brings `rounds.jsonl` into line with the checkpoint, so no round is lost or repeated."""
        checkpoint = cls.read(folder)
        if checkpoint is None:
            if (folder / ROUNDS).exists():
                raise UpstanderError(
                    f"{folder} has {ROUNDS} but no {LATEST}. The sites have paid for those rounds, "
                    "so they are not run again. Restore the checkpoint, or give --new-run."
                )
            return cls(Progress(plan=plan))
        progress = checkpoint.progress
        if progress.plan != plan:
            raise UpstanderError(
                f"{folder / PLAN} was changed after the run began. Put it back to resume. "
                "To change a setting, give --new-run --set KEY=VALUE."
            )
        if progress.line:
            earlier = read_rounds(folder / ROUNDS, progress.round - 1)
            text = "".join(json.dumps(line) + "\n" for line in (*earlier, progress.line))
            write_atomically(folder / ROUNDS, text.encode())
        else:
            (folder / ROUNDS).unlink(missing_ok=True)
        return checkpoint

    @classmethod
    def _parse(cls, data: bytes, path: Path) -> "Checkpoint":
        try:
            tensors = safetensors.load(data)
            version, seal = int(tensors.pop("format")[0]), tensors.pop("sha256")
            Format.CHECKPOINT.check(version, path)
            if not np.array_equal(seal, _seal(tensors)):
                raise ValueError("it does not match its checksum")
            progress = Progress.model_validate_json(tensors["progress"].tobytes())
            optimiser = Optimiser.of(tensors, progress.plan, progress.phase)
            return cls(progress, optimiser, _screening(progress, tensors.get("sums")))
        except (SafetensorError, ValueError, LookupError) as error:
            spare = path.name == LATEST and path.with_name(PREVIOUS).exists()
            remedy = f"Move it away to resume from {PREVIOUS}" if spare else "Restore it"
            cause = str(error).partition("\n")[0][:100]
            raise UpstanderError(f"{path} is damaged ({cause}). {remedy}.") from None


def _screening(progress: Progress, sums: Vector | None) -> Screening:
    size = Layout(progress.plan.resolved.tensors).trained(progress.phase)
    return Screening(progress.tallies, size, progress.plan.federation.clients, sums)


def _seal(tensors: dict[str, Any]) -> Any:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].dtype} {tensors[name].shape}".encode())
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return np.frombuffer(digest.digest(), np.uint8)
