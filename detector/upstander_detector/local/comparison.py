"""A new model against the one in use, on the site's own messages.

Guarantee: it runs once the last reply of a run is made, and no later one depends on its outcome.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upstander_client.recipes import compile_recipe
from upstander_client.site.folder import Site
from upstander_common.errors import UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import MODEL
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation.bootstrap import Ranking, Weights, intervals
from upstander_detector.evaluation.calibration import harm_of
from upstander_detector.files.clean import Example

_FEWEST, _MOST = 100, 5000
# A smaller fall is not worth a person's time, and a larger one waits even if it may be chance.
_NOTICEABLE, _LARGE = 0.01, 0.05


class Marks(NamedTuple):
    """How one model did on each message."""

    right: NDArray[np.bool_]
    ranking: Ranking

    def figures(self, weights: Weights) -> dict[str, float]:
        accuracy = float(np.average(self.right, weights=weights))
        return {"accuracy": accuracy, "AUC of harm": self.ranking.auc(weights)}


def judge_new_model(site: Site) -> None:
    """Puts the model that has just arrived in use, or says why it waits."""
    folder, before = site.folder, choice.choice(site.folder)
    if not (before.waiting and before.needs_comparing):
        return
    used = versions.in_use(folder)
    try:
        finding, worse = _compare(
            site, folder / MODEL, versions.find(folder, before.waiting).folder
        )
    except UpstanderError as error:
        finding, worse = f"it cannot be compared with the one in use ({str(error)[:-1]})", True
    if notice := choice.judged(folder, used, finding if worse else None).notice:
        site.log.warning("%s To put it in use: upstander models %s --approve", notice, folder)
    else:
        site.log.info("Model %s is now in use: %s.", before.waiting, finding)


def verdict(old: Marks, new: Marks) -> tuple[str, bool]:
    """The two models' figures in words, and whether the new one is worse by either."""

    def gains(weights: Weights) -> dict[str, float]:
        before, after = old.figures(weights), new.figures(weights)
        return {name: after[name] - before[name] for name in before}

    rows = len(old.right)
    whole, bounds = np.ones(rows), intervals(gains, rows)
    before, after, said, worse = old.figures(whole), new.figures(whole), [], False
    for name, gain in gains(whole).items():
        if (bound := bounds[name]) is not None:
            worse |= gain <= -_LARGE or (gain <= -_NOTICEABLE and bound[1] <= 0)
            said.append(f"{name} {after[name]:.1%} against {before[name]:.1%}")
    how = "worse" if worse else "no worse"
    return f"it is {how} on {rows:,} of this site's messages, with {' and '.join(said)}", worse


def _compare(site: Site, old: Path, new: Path) -> tuple[str, bool]:
    models = load_model(old), load_model(new)
    known = set(models[0][0].model.known_labels) & set(models[1][0].model.known_labels)
    examples = _chosen(site, models[1][0], [e for e in site.data.examples if e.labels <= known])
    if not examples:
        raise UpstanderError("this site has no message with a label that both know.")
    return verdict(*(_marks(site, plan, vector, examples) for plan, vector in models))


def _chosen(site: Site, plan: ResolvedPlan, examples: Sequence[Example]) -> list[Example]:
    """The corrected and the held-out. Where those are too few to tell, others fill up."""
    places = {id(e): site.ledger.position(plan.digest, e.unit) for e in examples}
    places |= {id(e): -1.0 for e in examples if e.identity in site.corrected}
    wanted = sum(place < plan.evaluation.holdout for place in places.values())
    return sorted(examples, key=lambda e: places[id(e)])[: min(max(wanted, _FEWEST), _MOST)]


def _marks(site: Site, plan: ResolvedPlan, vector: Vector, examples: Sequence[Example]) -> Marks:
    recipe, calm = compile_recipe(plan), np.isin(plan.model.labels, plan.model.harmless_labels)
    shard = recipe.shard(examples, site.features, private=False)
    recipe.ensemble.load(vector)
    order = shard.places(examples)
    scores, truths = shard.scores()[order], shard.truths[order]
    harmful, harmless = (truths[:, side].sum(1) == 0 for side in (calm, ~calm))
    right = truths[np.arange(len(order)), scores.argmax(1)]
    return Marks(right, Ranking(harm_of(scores, calm), harmful, harmless))
