"""A starter, a federation's model or a site's own, as read from its folder. It needs no runtime."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_common.formats.model_folder import guarantee, load_model
from upstander_common.missing import not_installed
from upstander_common.plan import Plan, ResolvedPlan
from upstander_common.plan.layout import Layout, Vector
from upstander_detector.evaluation.calibration import fingerprint
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import PRIVATE, Personal, is_personal

if TYPE_CHECKING:
    from upstander_detector.torch.scorer import Trained


@dataclass(frozen=True)
class Origin:
    """What a model card says of it. `members` are each a source and its revision."""

    name: str
    members: list[tuple[str, str]]
    privacy: str


@dataclass(frozen=True)
class Learnt:
    """What a run trained and, in a personal model, the site's correction to that."""

    plan: Plan
    vector: Vector
    correction: Vector | None = None

    def check_fits(self, shapes: dict[str, tuple[int, ...]]) -> None:
        planned = self.plan.resolved.tensors if isinstance(self.plan, ResolvedPlan) else shapes
        if shapes != planned or Layout(shapes).size != len(self.vector):
            raise UpstanderError("the model's weights do not fit its members.")


@dataclass(frozen=True)
class Stored:
    weights: starters.Starter | Learnt
    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    threshold: float
    fingerprint: str
    origin: Origin


def read_stored(folder: Path) -> Stored:
    if is_personal(folder):
        return _personal(Personal.read(folder))
    if starters.is_starter(folder):
        return _starter(starters.find(folder))
    if not folder.exists() and folder.name.casefold().startswith(starters.DEFAULT):
        raise UpstanderError(
            f"there is no folder {folder}. For a starter, give its name and not a path: "
            f"{' or '.join(starters.NAMES)}."
        )
    return _federated(*load_model(folder))


def with_torch(stored: Stored, purpose: str) -> "Trained":
    try:
        from upstander_detector.torch.scorer import Trained
    except ModuleNotFoundError as error:
        raise not_installed(purpose, error) from None
    return Trained(stored)


def _starter(starter: starters.Starter) -> Stored:
    manifest, mark = starter.manifest, starter.revision[:16]
    origin = Origin(
        f"{manifest.name} {mark}",
        [(manifest.encoder, manifest.encoder_revision)],
        "A starter learns from public data only, so it has spent no site's ε.",
    )
    return Stored(starter, starters.LABELS, starters.LABELS[1:], manifest.threshold, mark, origin)


def _federated(plan: ResolvedPlan, vector: Vector) -> Stored:
    model, run = plan.model, plan.resolved.run
    privacy = f"{guarantee(plan)}\nThat is the coordinator's plan for the run that trained it."
    return Stored(
        Learnt(plan, vector),
        model.labels,
        model.harmless_labels,
        model.threshold,
        fingerprint(run, vector),
        Origin(f"model {run}", _members(plan), privacy),
    )


def _personal(personal: Personal) -> Stored:
    about, plan = personal.about, personal.plan
    mark = fingerprint(str(about.labels), np.append(personal.base, personal.correction))
    return Stored(
        Learnt(plan, personal.base, personal.correction),
        about.labels,
        about.harmless,
        plan.model.threshold,
        mark,
        Origin(f"personal model {mark}", _members(plan), PRIVATE),
    )


def _members(plan: Plan) -> list[tuple[str, str]]:
    return [(source, plan.model.revisions[source]) for source in plan.model.members]
