"""The one id that a model has in every log, list and reply."""

from pathlib import Path

from upstander_common.formats.folders import PLAN
from upstander_common.plan import ResolvedPlan
from upstander_detector.model import starters
from upstander_detector.model.manifest import is_export, read_manifest
from upstander_detector.model.personal_folder import Personal, is_personal


def model_id(folder: Path) -> str:
    """Its run's name, or a starter's. A personal model goes by the model that it was fitted to."""
    if is_export(folder):
        manifest = read_manifest(folder)
        return manifest.model or manifest.fingerprint
    if is_personal(folder):
        personal = Personal.read(folder)
        return personal.about.shared_run or Path(personal.plan.model.members[0]).name
    if starters.is_starter(folder):
        return starters.find(folder).manifest.name
    return ResolvedPlan.read(folder / PLAN).resolved.run
