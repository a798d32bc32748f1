"""A new shared model beside the one in use, or beside its starter, on a site's own messages."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from upstander_client.site.folder import Site
from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.folders import MODEL
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import ResolvedPlan
from upstander_detector.detector import Detector
from upstander_detector.files.clean import Example
from upstander_detector.load import read_model
from upstander_detector.local.check import Answers, Truth, check, is_reversed
from upstander_detector.local.public import probes
from upstander_detector.model import starters
from upstander_detector.model.stored import StoredModel
from upstander_detector.model.targets import label_targets
from upstander_detector.model.verdict import Scores
from upstander_detector.scorer import Scorer

_FEWEST, _MOST = 100, 2000


class _Model:
    def __init__(self, stored: StoredModel) -> None:
        self.detector = Detector(Scorer(stored))

    @cached_property
    def on_probes(self) -> Answers:
        return Answers.of(self.detector, probes().texts)


# A simulation's sites share a process, and all judge the same few models.
_KEPT_OPEN = 3
_open: dict[str, _Model] = {}
_turn = threading.Lock()


def judge(site: Site, new: Path) -> tuple[str, bool]:
    """What was found, in words, and whether the model in `new` may answer."""
    try:
        with _turn:
            return _judge(site, new)
    except UpstanderError as error:
        return f"it cannot be checked ({str(error).rstrip('.')})", False


def _judge(site: Site, new: Path) -> tuple[str, bool]:
    plan, in_use = load_model(new)[0], site.folder / MODEL
    if any(_task(folder) != _task(new) for folder in _predecessors(site.folder)):
        return "its labels or their meanings differ from the last model's", False
    known, old = set(plan.model.known_labels), None
    if in_use.exists():
        old = in_use
    elif source := starters.among(plan.model.members):
        old = starters.find(source, plan.model.revisions.get(source)).folder
        old = old if plan.model.harmless_labels else None
    examples = _chosen(site, plan, [e for e in site.data.examples if e.labels <= known])
    texts = [example.row.text for example in examples]
    after, *earlier = (_opened(read_model(folder)) for folder in (new, old) if folder)
    answers = Answers.of(after.detector, texts)
    truths = label_targets(plan.model, [example.labels for example in examples]) == 1
    same_labels = bool(earlier) and earlier[0].detector.labels == after.detector.labels
    calm = np.isin(plan.model.labels, plan.model.harmless_labels)
    truth = Truth.of(truths, calm, np.ones(len(texts)), same_labels)
    if not earlier:
        # With nothing to go back to, a model is held only if it is worse than a coin.
        public = probes().harmful
        if is_reversed(answers, truth.harmful, truth.harmless) and is_reversed(
            after.on_probes, public, ~public
        ):
            return "it scores harmless messages above harmful ones", False
        return "it is this site's first", True
    own = Answers.of(earlier[0].detector, texts), answers, truth
    comparison = check(own, (earlier[0].on_probes, after.on_probes) if calm.any() else None)
    if old == in_use and not (examples or comparison.after):
        return "it cannot be compared, since no message here has one of its labels", False
    return comparison.in_words(None if old == in_use else "the starter"), comparison.passed


def _task(folder: Path) -> object:
    """Guarantee: no comparison chooses among tasks. The labels that answer are those that
    moderators give, so that choice would steer which of their decisions a run trains on.
    """
    model = load_model(folder)[0].model
    return model.labels, model.harmless_labels, model.meanings, read_model(folder).attributes


def _predecessors(site: Path) -> list[Path]:
    """The model in use, or else all that might have been."""
    if (site / MODEL).exists():
        return [site / MODEL]
    return [version.folder for version in versions.versions(site) if not version.deleted]


def scores_of(stored: StoredModel, texts: Sequence[str]) -> Scores:
    with _turn:
        return np.array([[*v.scores.values()] for v in _opened(stored).detector.predict(texts)])


def _opened(stored: StoredModel) -> _Model:
    _open[stored.fingerprint] = model = _open.pop(stored.fingerprint, None) or _Model(stored)
    if len(_open) > _KEPT_OPEN:
        del _open[next(iter(_open))]
    return model


def close_models() -> None:
    with _turn:
        _open.clear()


def _chosen(site: Site, plan: ResolvedPlan, examples: Sequence[Example]) -> list[Example]:
    """The held-out. Where those are too few to tell, others fill up."""
    places = {id(e): site.ledger.position(plan.digest, e.unit) for e in examples}
    wanted = sum(place < plan.evaluation.holdout for place in places.values())
    return sorted(examples, key=lambda e: places[id(e)])[: min(max(wanted, _FEWEST), _MOST)]
