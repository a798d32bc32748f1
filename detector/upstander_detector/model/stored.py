"""A model as it was read from its folder. Nothing of it is running yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_common.plan import Plan, ResolvedPlan
from upstander_common.plan.layout import Layout, Vector
from upstander_detector.evaluation.calibration import Calibration
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.heads.linear import Head, Shapes
from upstander_detector.model.heads.personal import PersonalHead
from upstander_detector.model.manifest import Manifest
from upstander_detector.model.ops import Array, Weights
from upstander_detector.model.rules import Rules

FolderKind = Literal["starter", "shared", "personal", "export"]


@dataclass(frozen=True)
class Network:
    """An architecture with its weights. A starter by itself has no plan, and an empty vector."""

    architecture: Architecture
    plan: Plan | None = None
    vector: Vector = field(default_factory=lambda: np.zeros(0, np.float32))
    personal: PersonalHead | None = None

    @classmethod
    def of(cls, plan: Plan, vector: Vector, personal: PersonalHead | None = None) -> "Network":
        return cls(Architecture.of(plan), plan, vector, personal)

    def tensors(self, shapes: Shapes) -> dict[str, Weights]:
        """`shapes` are those that its members turn out to need."""
        planned = self.plan.resolved.tensors if isinstance(self.plan, ResolvedPlan) else shapes
        if shapes != planned or Layout(shapes).size != len(self.vector):
            raise UpstanderError("the model's weights do not fit its members.")
        return Layout(shapes).split(self.vector) if shapes else {}

    def outputs(self, head: Head, inputs: Sequence[Array]) -> list[Array]:
        """Logits by label and then, if it has any, by attribute."""
        logits = self.personal.logits(head, inputs) if self.personal else head.logits(inputs)
        return [logits, *head.attributes(inputs)]


@dataclass(frozen=True)
class Export:
    folder: Path
    manifest: Manifest


@dataclass(frozen=True)
class StoredModel:
    kind: FolderKind
    id: str
    """The one name that it has in every log, list and reply: its run's, or a starter's. A personal
    model and an export go by the model that they were made from."""
    fingerprint: str
    """Names just these weights, wherever they are copied."""
    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    threshold: float
    weights: Network | Export
    privacy: str = ""
    """What protects its training data, for a model card."""

    @property
    def attributes(self) -> tuple[str, ...]:
        return self._described.attributes

    @property
    def languages(self) -> tuple[str, ...]:
        return self._described.languages

    @property
    def rules(self) -> Rules:
        return self._described.rules

    @property
    def calibration(self) -> Calibration | None:
        """Only an export holds a site's own."""
        return self.weights.manifest.calibration if isinstance(self.weights, Export) else None

    @property
    def _described(self) -> Architecture | Manifest:
        weights = self.weights
        return weights.manifest if isinstance(weights, Export) else weights.architecture
