"""Which recipe a plan calls for. Deciding needs no torch."""

from typing import Literal

from upstander_common.plan import Plan
from upstander_common.task import SOSNET
from upstander_detector.model import starters


def kind_of(plan: Plan) -> Literal["papers", "default", "judge", "plain"]:
    model = plan.model
    unusual = model.head != "linear" or model.tuning == "full" or model.preprocess
    if unusual or plan.separate_members or plan.unclipped:
        return "papers"
    if starters.among(model.members):
        return "default"
    if plan.training.public_examples and set(model.labels) == set(SOSNET):
        return "judge"
    return "plain"
