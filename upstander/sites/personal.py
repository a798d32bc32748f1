"""After a run: the site's choice of model, and its own one. Nothing of it leaves."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from upstander.sites.judging import close_models, judge
from upstander.sites.samples import explain_samples
from upstander.verdicts.personalise import chances_in
from upstander_client.site.erasures import Erasures
from upstander_client.site.folder import Site
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import MODEL, PERSONAL
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.transaction import Transaction, transaction
from upstander_common.plan import ResolvedPlan
from upstander_detector.evaluation.calibration import (
    Calibration,
    CalibrationFile,
    calibration_path,
    read_calibration,
)
from upstander_detector.load import kind_of, personal_model, shared_model
from upstander_detector.local.check import Truth
from upstander_detector.local.personal import Fitted, personalise, renewed, starts
from upstander_detector.local.start import Labelling, Start
from upstander_detector.local.thresholds import Labelled, Rates
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import Personal, in_place_of, personal_of
from upstander_detector.model.stored import StoredModel
from upstander_detector.model.targets import label_targets
from upstander_detector.scorer import Scorer
from upstander_detector.sentences.bundled import bundled_examples

_MOST_MATCHED = 3000


@dataclass(frozen=True)
class Companions:
    """What goes live with a shared model. Calling it stages them."""

    personal: Personal | None
    calibration: CalibrationFile | None
    drops_personal: bool

    def __call__(self, change: Transaction) -> None:
        if self.calibration:
            self.calibration.write(change.replace(calibration_path(Path(MODEL)).name))
        if self.personal:
            self.personal.save(change.replace(PERSONAL))
        elif self.drops_personal:
            change.remove(PERSONAL)
        change.remove(calibration_path(Path(PERSONAL)).name)


def after_run(site: Site, run: str, explain: int = 0) -> None:
    """All that follows the model of `run`. It may be killed at any moment, and then begins anew."""
    renewed_already = review(site, run)
    close_models()
    if (site.folder / MODEL).exists():
        if not renewed_already:
            refresh(site)
        explain_samples(site, explain)


def review(site: Site, run: str | None = None) -> bool:
    """Puts the model that has just arrived in use, or says why it waits. A simulated site does only
    this. Returns whether the personal model was fitted again.

    Guarantee: a site's personal model and error rates change in the same step as its shared model.
    """
    folder, companions = site.folder, None
    if (before := choice.choice(folder)).waiting and before.needs_comparing:
        used, new = versions.in_use(folder), versions.find(folder, before.waiting).folder
        finding, passed = judge(site, new)
        if passed and not before.pinned:
            has_own = personal_of(folder / MODEL) is not None
            companions = fitted(site, new, personal=has_own, keeping=True)
        elif not (used or personal_of(folder / MODEL)):
            _stand_in(site, load_model(new)[0])
        if notice := choice.judged(folder, used, None if passed else finding, companions).notice:
            site.log.warning("%s To put it in use: upstander models %s --approve", notice, folder)
        else:
            site.log.info("Model %s is now in use: %s.", before.waiting, finding)
    if used := versions.in_use(folder):
        site.log.info("The model in use is %s, in %s.", used.id, folder / MODEL)
    if run:
        from upstander.sites.figures import write_figures  # The light install lacks its libraries.

        write_figures(site, run)
    return bool(companions and companions.personal)


def refresh(site: Site) -> bool:
    """Fits the personal model to the shared one in use. False if that has none."""
    companions = fitted(site, site.folder / MODEL, keeping=True)
    with transaction(site.folder) as change:
        companions(change)
    return bool(companions.personal)


def fitted(
    site: Site,
    model: Path,
    *,
    personal: bool = True,
    keeping: bool = False,
    erasures: Erasures | None = None,
) -> Companions:
    """For the shared model in the folder `model`. Nothing is written, so call it while the old one
    still answers. Without `personal`, only the error rates are fitted.

    Guarantee: a new personal model holds something of the old one only with `keeping`.
    """
    plan, vector = load_model(model)
    run, labels, harmless = plan.resolved.run, plan.model.labels, plan.model.harmless_labels
    examples = [e for e in site.data.examples if e.labels <= set(plan.model.known_labels)]
    targets = label_targets(plan.model, [e.labels for e in examples], site.settings.labels)
    stored = Personal.read(site.folder / PERSONAL) if kind_of(site.folder / PERSONAL) else None
    earlier = stored if keeping and personal_of(site.folder / MODEL) else None
    own: Personal | None = None
    if personal and examples and not site.policy.public and starters.among(plan.model.members):
        labelling = Labelling(labels, harmless, targets, chances_in(site.folder))
        own = personalise(starts((plan, vector), examples), examples, labelling, run)
        own = renewed(earlier, own, examples, labelling) if earlier else own
        site.log.info("%s It is in %s, and stays here.", own.about.summary, site.folder / PERSONAL)
    elif earlier and earlier.about.labels == labels:
        own = earlier.beside(run)
    elif not personal and stored and stored.about.shared_run == run:
        own = stored
    truth = Truth.of(targets == 1, np.isin(labels, harmless), np.ones(len(targets)))
    rows = np.flatnonzero(truth.harmful | truth.harmless)[:_MOST_MATCHED]
    messages = Labelled([examples[row].row.text for row in rows], truth.harmful[rows])
    erased = (erasures or Erasures.of(site.folder)).covers_row
    rates = Rates.of(in_place_of(site.folder / MODEL), erased)
    shared = shared_model(plan, vector)
    calibration = _carried(rates, site.folder, shared, own, messages) if rates else None
    return Companions(own, calibration, drops_personal=personal)


def _stand_in(site: Site, plan: ResolvedPlan) -> None:
    """While a first model waits, the starter answers in its labels, with what the site can teach.

    Guarantee: so the labels that moderators give are the same whether or not that model passed.
    """
    model = plan.model
    if site.policy.public or not model.harmless_labels:
        return
    examples = [e for e in site.data.examples if e.labels <= set(model.known_labels)]
    targets = label_targets(model, [e.labels for e in examples], site.settings.labels)
    if not examples:
        examples, targets = bundled_examples()[:1], np.ones((1, len(model.labels)), np.int8)
    labelling = Labelling(model.labels, model.harmless_labels, targets, chances_in(site.folder))
    source = starters.among(model.members) or starters.DEFAULT
    start = Start.starter(source, model.revisions.get(source), examples)
    own = personalise({"starter": start}, examples, labelling)
    rates = Rates.of(in_place_of(site.folder / MODEL), Erasures.of(site.folder).covers_row)
    with transaction(site.folder) as change:
        if rates and (calibration := rates.carried(Scorer(personal_model(own)), own)):
            stored = CalibrationFile.of(calibration, None, rates.sample)
            stored.write(change.replace(calibration_path(Path(PERSONAL)).name))
        own.save(change.replace(PERSONAL))


def _carried(
    rates: Rates, folder: Path, shared: StoredModel, personal: Personal | None, messages: Labelled
) -> CalibrationFile | None:
    known = read_calibration(folder / MODEL)
    if known and known.model == shared.fingerprint:
        own: Calibration | None = known.calibration
    else:
        own = rates.carried(Scorer(shared), messages)
    held_out = personal if isinstance(personal, Fitted) else messages
    beside = rates.carried(Scorer(personal_model(personal)), held_out) if personal else None
    return CalibrationFile.of(own, beside, rates.sample) if own else None
