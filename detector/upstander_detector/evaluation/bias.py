"""Whether `harm` ranks messages about each group as well as it ranks the rest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upstander_detector.evaluation.bootstrap import Ranking, Weights, intervals, or_none

KINDS = ("subgroup_auc", "bpsn_auc", "bnsp_auc")
FEWEST_ROWS = 10
# So far below 1 that the mean follows the groups that are served worst.
POWER = -5


def bias(
    harmful: NDArray[np.bool_], harm: NDArray[np.float64], groups: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    """`groups` lists each group's rows. An AUC with too few rows on either side is null.

    BPSN sets a group's harmless messages against the others' harmful ones, so a low value means
    false alarms. BNSP sets its harmful messages against the others' harmless ones: missed abuse.
    """
    every, rankings, table = np.ones(len(harm)), {}, {}
    for name in sorted(groups):
        inside = np.zeros(len(harm), bool)
        inside[list(groups[name])] = True
        table[name] = {"rows": int(inside.sum()), "harmful": int((inside & harmful).sum())}
        for kind, bad, good in zip(
            KINDS, (inside, ~inside, inside), (inside, inside, ~inside), strict=True
        ):
            sides = bad & harmful, good & ~harmful
            if min(side.sum() for side in sides) >= FEWEST_ROWS:
                rankings[kind, name] = Ranking(harm, *sides)

    def means(weights: Weights) -> dict[str, float]:
        return {
            kind: _mean([r.auc(weights) for (k, _), r in rankings.items() if k == kind])
            for kind in KINDS
        }

    aucs = {key: ranking.auc(every) for key, ranking in rankings.items()}
    return {
        **{kind: or_none(mean) for kind, mean in means(every).items()},
        "intervals": intervals(means, len(harm)),
        "groups": {
            name: counts | {kind: aucs.get((kind, name)) for kind in KINDS}
            for name, counts in table.items()
        },
    }


def _mean(aucs: Sequence[float]) -> float:
    if not aucs:
        return math.nan
    return 0.0 if 0 in aucs else float(np.mean(np.power(aucs, POWER)) ** (1 / POWER))
