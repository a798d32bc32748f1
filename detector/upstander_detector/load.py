"""The kinds of model folder, and how each is read. No member is loaded here."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_common.formats.model_folder import guarantee, load_model
from upstander_common.formats.transaction import finish_around
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation.calibration import fingerprint
from upstander_detector.model import manifest, personal_folder, starters
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.heads.personal import PersonalHead
from upstander_detector.model.stored import Export, FolderKind, Network, StoredModel

_PUBLIC = "A starter learns from public data only, so it has spent no site's ε."


def shared_model(plan: ResolvedPlan, vector: Vector) -> StoredModel:
    model, run = plan.model, plan.resolved.run
    privacy = f"{guarantee(plan)}\nThat is the coordinator's plan for the run that trained it."
    task = model.labels, model.harmless_labels, model.threshold
    return StoredModel(
        "shared", run, fingerprint(run, vector), *task, Network.of(plan, vector), privacy
    )


def personal_model(personal: personal_folder.Personal) -> StoredModel:
    about, model = personal.about, personal.plan.model
    head = PersonalHead(about.labels, about.harmless, personal.correction)
    return StoredModel(
        "personal",
        about.shared_run or Path(model.members[0]).name,
        fingerprint(str(about.labels), np.append(personal.base, personal.correction)),
        about.labels,
        about.harmless,
        model.threshold,
        Network.of(personal.plan, personal.base, head),
        personal_folder.PRIVATE,
    )


def _starter(folder: Path) -> StoredModel:
    starter = starters.find(folder)
    members = {starters.name_of(folder): starter.revision}
    return _untrained(starter.manifest, members, starter.revision[:16])


def _ensemble(folder: Path) -> StoredModel:
    ensemble = starters.read_ensemble(folder)
    mark = fingerprint(" ".join(ensemble.members.values()), np.zeros(0, np.float32))
    return _untrained(ensemble, ensemble.members, mark)


def _untrained(
    about: starters.Manifest | starters.Ensemble, members: dict[str, str], mark: str
) -> StoredModel:
    network = Network(Architecture.untrained(members, about.threshold, about.rules))
    task = starters.LABELS, starters.LABELS[1:], about.threshold
    return StoredModel("starter", about.name, mark, *task, network, _PUBLIC)


def _export(folder: Path) -> StoredModel:
    about = manifest.read_manifest(folder)
    task = about.labels, about.harmless, about.threshold
    name = about.model or about.fingerprint
    return StoredModel("export", name, about.fingerprint, *task, Export(folder, about))


_LAYOUTS: list[tuple[str, FolderKind, Callable[[Path], StoredModel]]] = [
    (manifest.GRAPH, "export", _export),
    ("*.tokenizer.json", "export", _export),
    (personal_folder.ABOUT, "personal", lambda f: personal_model(personal_folder.Personal.read(f))),
    (starters.MANIFEST, "starter", _starter),
    (starters.ENSEMBLE, "starter", _ensemble),
    ("format.json", "shared", lambda folder: shared_model(*load_model(folder))),
]
"""A folder is of the first kind whose file it holds."""


def kind_of(folder: Path) -> FolderKind | None:
    return next((kind for file, kind, _ in _LAYOUTS if any(folder.glob(file))), None)


def read_model(folder: Path) -> StoredModel:
    finish_around(folder)
    for file, _, read in _LAYOUTS:
        if any(folder.glob(file)):
            return read(folder)
    if not folder.exists() and folder.name.casefold().startswith(starters.DEFAULT):
        raise UpstanderError(
            f"there is no folder {folder}. For a starter, give its name and not a path: "
            f"{', '.join(starters.NAMES)}."
        )
    hint = f" Try {folder / 'model'}." if kind_of(folder / "model") else ""
    raise UpstanderError(f"{folder} is not a model folder: it has no format.json.{hint}")
