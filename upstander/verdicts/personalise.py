"""From a model and a file of messages to a personal model with that file's labels."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from upstander_client.site.corrections import corrected
from upstander_client.site.erasures import Erasures
from upstander_common.errors import UpstanderError
from upstander_common.formats.model_folder import load_model
from upstander_common.plan.learning import MAX_LABELS, Model
from upstander_common.task import canonical, usually_harmless
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Table
from upstander_detector.load import read_model
from upstander_detector.local.personal import Labelling, personalise, starts
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import Personal
from upstander_moderation.store import Store


def personalised(
    model: str | None, data: Path, columns: Columns, harmless: Sequence[str], feedback: Path | None
) -> Personal:
    kind = read_model(folder := starters.folder_of(model)).kind
    if kind in ("export", "personal"):
        raise UpstanderError(
            f"{folder} is an export or a personal model. Give the shared model that it came from, "
            "or leave --model out to begin from the starter."
        )
    if feedback and not feedback.is_dir():
        raise UpstanderError(f"{feedback}: no such folder.")
    shared = None if kind == "starter" else load_model(folder)
    place = feedback or (folder.absolute().parent if shared else None)
    erasures = Erasures.of(place) if place else Erasures()
    rows = [row for row in Table(data, columns) if not erasures.covers_row(row)]
    labels = tuple(sorted({label for row in rows for label in row.labels}))
    calm = _harmless(labels, harmless, shared[0].model if shared else None)
    stored = (c for c in (Store(place) if place else ()) if c.label in labels)
    corrections = [c for c in stored if not erasures.covers(c.text, [c.writer, c.author])]
    examples = clean(corrected(rows, corrections, False), harmless=calm).examples
    if not 2 <= len({label for example in examples for label in example.labels}) <= MAX_LABELS:
        raise UpstanderError(
            f"{data}: a model needs messages with from 2 to {MAX_LABELS} labels. "
            "upstander data check shows how the file is read."
        )

    candidates = starts(shared or starters.name_of(folder), examples)
    labelling = Labelling(labels, calm, _targets(examples, labels))
    return personalise(candidates, examples, labelling, shared[0].resolved.run if shared else None)


def _harmless(labels: Sequence[str], given: Iterable[str], model: Model | None) -> tuple[str, ...]:
    def is_harmless(label: str) -> bool:
        if model and label in model.known_labels:
            return model.meaning(frozenset([label])).labels <= set(model.harmless_labels)
        return bool(usually_harmless([label]))

    chosen = tuple(dict.fromkeys(map(canonical, given))) or tuple(filter(is_harmless, labels))
    needed = not model or model.harmless_labels
    if len(labels) > 1 and (not set(chosen) < set(labels) or (needed and not chosen)):
        raise UpstanderError(
            f"which of the labels {', '.join(labels):.300} are harmless? "
            "Name some of them, each with --harmless LABEL."
        )
    return chosen


def _targets(examples: Sequence[Example], labels: Sequence[str]) -> "np.typing.NDArray[np.int8]":
    return np.array([[label in e.labels for label in labels] for e in examples], np.int8)
