"""On a real GPU: check the clip, and time a private step of the default plan beside Opacus.

It uses the bundled sentences, so it needs no data. It fails if a check does.
"""

import json
import os
import sys

import numpy as np

from benchmarks.speed_training import step_beside_opacus
from upstander.provision.draft import Draft
from upstander.provision.resolve import resolve
from upstander_client.privacy.clip import clipped_sum
from upstander_client.recipes import compile_recipe
from upstander_detector.model.compute import DEVICE
from upstander_detector.sentences.bundled import bundled_examples
from upstander_detector.torch.device import best_device


def sensitivities() -> dict[str, float]:
    """How far one more message moves a sum under hostile weights, as a share of the clip."""
    plan, examples, found = resolve(Draft.load().plan()), bundled_examples()[:200], {}
    recipe, clip = compile_recipe(plan), plan.privacy.clip
    weights = np.random.default_rng(0).normal(0, 20, recipe.ensemble.layout.size)
    weights[recipe.ensemble.layout.trained("heads") :] /= 50
    for phase in plan.phases:
        sums = []
        for shard in map(recipe.shard, (examples[1:], examples)):
            recipe.ensemble.load(weights.astype(np.float32))
            query = recipe.gradients[phase].query(shard)
            sums.append(clipped_sum(query, np.arange(len(query.units)), clip))
        found[phase] = float(np.linalg.norm(sums[1] - sums[0]) / clip)
    return found


def main() -> None:
    if (device := best_device()).type == "cpu" and os.environ.get(DEVICE) != "cpu":
        sys.exit("torch finds no GPU on this machine.")
    moved = sensitivities()
    step = step_beside_opacus(bundled_examples(), steps=8)
    print(json.dumps({"device": str(device), "sensitivity": moved, "step": step}, indent=1))
    if max(moved.values()) > 1 + 1e-6:
        sys.exit("One message moved a sum by more than the clip.")


if __name__ == "__main__":
    main()
