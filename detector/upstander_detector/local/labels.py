"""What the labels of a site's file or of its moderators mean to a model."""

from collections.abc import Collection

from upstander_common.task import usually_harmless
from upstander_detector.model import starters
from upstander_detector.model.stored import Network, StoredModel

_ALSO_HARMLESS = {"harmless", "ok", "clean", "safe", "neutral", "benign", "no", "false", "nontoxic"}


def harmless_by_name(labels: Collection[str]) -> set[str]:
    """Among several numbers, 0 is as often a kind of abuse. Then no name can be trusted."""
    if "0" in labels and not set(labels) <= {"0", "1"}:
        return set()
    return {*usually_harmless(labels), *(_ALSO_HARMLESS & set(labels))}


def meanings(model: StoredModel, labels: Collection[str]) -> dict[str, frozenset[str]]:
    """For each label that the model can read, those of its own that it may stand for.

    It reads its own, those that its plan gives a meaning, and `harmful`, which a starter uses.
    """
    own, calm = frozenset(model.labels), frozenset(model.harmless)
    sides = dict(zip(starters.LABELS, (own - calm, calm), strict=True)) if calm else {}
    found = {label: sides[label] for label in labels if label in sides}
    if isinstance(model.weights, Network):
        plan = model.weights.architecture.model
        for label in set(labels) & set(plan.known_labels):
            meant = plan.meaning([label]).labels
            is_calm = [name in plan.harmless_labels for name in meant]
            by_side = calm if all(is_calm) else own if any(is_calm) else own - calm
            found[label] = meant if meant <= own else by_side or own
    return found | {label: frozenset([label]) for label in labels if label in own}
