"""From a model and a file of messages to a personal model with that file's labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from upstander_client.site.corrections import any_of, corrected
from upstander_client.site.erasures import Erasures
from upstander_common.errors import UpstanderError
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.transaction import new_folder
from upstander_common.plan.learning import MAX_LABELS
from upstander_common.task import canonical
from upstander_common.unit import message_unit, open_position
from upstander_detector.evaluation.calibration import CalibrationFile, calibration_path
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Row, Table
from upstander_detector.load import personal_model, read_model
from upstander_detector.local.check import Truth, is_reversed, knows_abuse
from upstander_detector.local.labels import harmless_by_name, meanings
from upstander_detector.local.personal import Fitted, personalise, starts
from upstander_detector.local.public import probes
from upstander_detector.local.start import Labelling, Start
from upstander_detector.local.thresholds import Rates
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import in_place_of
from upstander_detector.model.stored import StoredModel
from upstander_detector.scorer import Scorer
from upstander_moderation.store import Store

_GLANCED = 500


def personalised(
    model: str | None,
    data: Path,
    columns: Columns,
    harmless: Sequence[str],
    feedback: Path | None,
    out: Path,
) -> Fitted:
    """Guarantee: `out` is whole or absent, and is never there without the site's error rates."""
    stored = read_model(folder := starters.folder_of(model))
    if stored.kind in ("export", "personal"):
        raise UpstanderError(
            f"{folder} is an export or a personal model. Give the shared model that it came from, "
            "or leave --model out to begin from the starter."
        )
    if feedback and not feedback.is_dir():
        raise UpstanderError(f"{feedback}: no such folder.")
    shared = None if stored.kind == "starter" else load_model(folder)
    place = feedback or (folder.absolute().parent if shared else None)
    erasures = Erasures.of(place) if place else Erasures()
    table = (
        _with_authors(data, columns)
        if place and (data.is_file() or data.is_dir())
        else Table(data, columns)
    )
    rows = [replace(row, author="") for row in table if not erasures.covers_row(row)]
    labels = tuple(sorted({label for row in rows for label in row.labels}))
    calm = _harmless(labels, harmless, stored)
    decisions = _decisions(place, erasures, stored, labels, calm) if place else ()
    examples = clean(corrected(rows, decisions, False), harmless=calm).examples
    if not 2 <= len(found := {label for e in examples for label in e.labels}) <= MAX_LABELS:
        raise UpstanderError(
            f"{data}: a model needs messages with from 2 to {MAX_LABELS} labels, and these have "
            f"{len(found)}. A log of reports needs some ordinary messages too. "
            "upstander data check shows how the file is read."
        )

    targets = np.array([[label in e.labels for label in labels] for e in examples], np.int8)
    labelling = Labelling(labels, calm, targets, chances_in(place) if place else {})
    candidates = starts(shared or starters.name_of(folder), examples)
    _check_sides(data, candidates["starter"], examples, labelling)
    fitted = personalise(candidates, examples, labelling, shared and shared[0].resolved.run)
    rates = Rates.of(in_place_of(folder), erasures.covers_row)
    if rates and (calibration := rates.carried(Scorer(personal_model(fitted)), fitted)):
        calibration_path(out).parent.mkdir(parents=True, exist_ok=True)
        CalibrationFile.of(calibration, None, rates.sample).write(calibration_path(out))
    with new_folder(out) as staged:
        fitted.save(staged)
    return fitted


def chances_in(folder: Path) -> dict[str, float | None]:
    """How each of the folder's decisions came to be made, by its message's identity."""
    return {message_unit(found.text): found.chance for found in reversed([*Store(folder)])}


def _with_authors(data: Path, columns: Columns) -> Table:
    """If the file has any, so that an erased author's rows are known."""
    try:
        return Table(data, columns, pseudonym=str)
    except UpstanderError:
        return Table(data, columns)


def _decisions(
    folder: Path,
    erasures: Erasures,
    model: StoredModel,
    labels: Sequence[str],
    harmless: Sequence[str],
) -> Iterator[Row]:
    """Moderators use the model's labels. One that the file lacks stands for any on its side."""
    for found in Store(folder):
        meant = frozenset[str]().union(*meanings(model, found.labels).values())
        sides = {label in model.harmless for label in meant} if harmless else set()
        own = set(found.labels) & set(labels) or {n for n in labels if (n in harmless) in sides}
        if own and not erasures.covers(found.text, [found.writer, found.author]):
            yield Row(0, found.text, any_of(own))


def _harmless(labels: Sequence[str], given: Iterable[str], model: StoredModel) -> tuple[str, ...]:
    meant, by_name = meanings(model, labels), harmless_by_name(labels)
    usual = (n for n in labels if (meant[n] <= {*model.harmless} if n in meant else n in by_name))
    chosen = tuple(dict.fromkeys(map(canonical, given))) or tuple(usual)
    if len(labels) > 1 and (not set(chosen) < set(labels) or (model.harmless and not chosen)):
        raise UpstanderError(
            f"which of the labels {', '.join(labels):.300} are harmless? "
            + "Among several numbers, 0 is as often a kind of abuse. " * ("0" in labels)
            + "Name some of them, each with --harmless LABEL."
        )
    return chosen


def _check_sides(
    data: Path, start: Start, examples: Sequence[Example], labelling: Labelling
) -> None:
    rows = np.argsort([open_position(example.identity) for example in examples])[:_GLANCED]
    own = start.problem([examples[row] for row in rows], labelling.of(rows))
    truth = Truth.of(own.targets == 1, own.calm, np.ones(len(own)))
    if is_reversed(start.answers(own), truth.harmful, truth.harmless) and knows_abuse(
        start.answers(start.unlabelled(probes().texts, labelling))
    ):
        raise UpstanderError(
            f"{data}: the messages labelled {', '.join(labelling.harmless):.300} were taken to be "
            "harmless, but the starter finds them more harmful than the others. "
            "Name the harmless labels, each with --harmless LABEL."
        )
