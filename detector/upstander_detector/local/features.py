"""A starter that gives the features which a correction reads. No torch is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from upstander_common.plan import Plan
from upstander_common.plan.layout import Layout
from upstander_detector.load import read_model
from upstander_detector.model import starters
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.heads import HEADS
from upstander_detector.model.ops import NumpyOps
from upstander_detector.model.stored import Network, StoredModel
from upstander_detector.onnx.member import GraphMember
from upstander_detector.scorer import Scorer

_MOST_CENTRED = 2000


def with_features(starter: str, revision: str | None, texts: Sequence[str] = ()) -> StoredModel:
    """A starter or an ensemble, with the same verdicts and the features that a federation reads.

    A member with no geometry of its own is centred on `texts`, which are normalised, if any.
    """
    members = {
        source: starters.find(source, pinned or revision).revision
        for source, pinned in starters.expanded([starter]).items()
    }
    model = {"members": [*members], "revisions": members, "labels": starters.LABELS}
    plan = Plan.parse(
        {"model": {**model, "tuning": "none", "kind": "starters"}, "privacy": {"mode": "off"}},
        starter,
    )
    architecture = Architecture.of(plan)
    blocks = [GraphMember(architecture, member).blocks for member in architecture.members]
    layout = Layout(HEADS[architecture.kind](architecture, blocks, NumpyOps()).shapes)
    vector = np.zeros(layout.size, np.float32)
    folder = starters.find(starter, revision).folder if starter in members else None
    stored = read_model(folder or starters.folder_of(starter))
    stored = replace(stored, weights=Network(architecture, plan, vector))
    if layout.centre_names and texts:
        scorer = Scorer(stored)
        windows = [scorer.runtime.reader.windows(text)[0] for text in texts[:_MOST_CENTRED]]
        mean = scorer.runtime.run(windows, "pooled").mean(0)
        means = np.split(mean, np.cumsum([own.width for own in blocks]))
        for member, centre in zip(architecture.members, means, strict=False):
            if (name := f"{member.name}.centre") in layout.centre_names:
                layout.split(vector)[name][:] = centre
    return stored
