"""A trial on a few of the site's messages, scaled up to all of them. Nothing of it leaves."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil

from upstander_client.privacy.timing import doubled_to_fit
from upstander_client.protocol.deadlines import Deadlines, within_bounds
from upstander_client.protocol.probe import Probe
from upstander_client.recipes import Recipe
from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.newton import deepest
from upstander_common.wire.messages import Task
from upstander_detector.files.clean import Example

_SAMPLE = 96
# SQLite's pages are not full.
_DISK_OVERHEAD = 1.2
# In the cache, in the run's own table, and as the heads read them.
_COPIES_OF_POOLED = 3
# The request, the gradient, the optimiser's state and the reply, some of them in float64.
_COPIES_OF_VECTOR = 12


@dataclass(frozen=True)
class Needs:
    preparing_seconds: float
    round_seconds: dict[PhaseName, float]
    disk_bytes: float
    memory_bytes: float


def trial(plan: ResolvedPlan, recipe: Recipe, probe: Probe, examples: Sequence[Example]) -> Needs:
    """A reply takes as long as its deadline, where it has one and the work fits in it."""
    if plan.privacy.mode != "off":
        examples = within_bounds(recipe, examples)
    sample = random.Random(0).sample(examples, min(len(examples), _SAMPLE))
    scale, ensemble = len(examples) / len(sample), recipe.ensemble
    started = time.monotonic()
    shard = recipe.shard(sample)
    preparing, rounds = (time.monotonic() - started) * scale, {}
    units = len({example.unit for example in examples}) * (1 - plan.evaluation.holdout)
    # As if the other sites were of this one's size.
    tasks = {p: Task(phase=p, rows=units * plan.sites_per_round) for p in plan.phases}
    for phase, task in tasks.items():
        gradients = recipe.gradients[deepest(plan, phase, task.rows)]
        # The first pass pays for setting kernels up, which a long round does not notice.
        for size in (min(len(shard.units), 2), len(shard.units)):
            started = time.monotonic()
            for _ in gradients.query(shard).contributions(np.arange(size)):
                pass
        passes = plan.phase(phase).sample_rate * plan.steps(phase)
        passes = plan.phase(phase).epochs if plan.unclipped else passes
        rounds[phase] = (time.monotonic() - started) * scale * passes
    if plan.privacy.mode != "off":
        deadlines = Deadlines(plan, probe, np.array([units]))
        weights = np.zeros(ensemble.layout.size, np.float32)
        preparing = doubled_to_fit(deadlines.preparing(), preparing)
        rounds = {
            p: doubled_to_fit(deadlines.training(tasks[p], weights), rounds[p]) for p in rounds
        }
    lengths = shard.features.lengths
    pooled = _COPIES_OF_POOLED * 4 * len(lengths) * sum(m.blocks.width for m in ensemble.members)
    widths = sum(member.encoder.widths[member.cut] for member in ensemble.members)
    prefixes = (plan.adapts and recipe.caches_prefixes) * 2 * widths * int(lengths.sum())
    disk = (pooled + prefixes) * scale * _DISK_OVERHEAD
    vectors = _COPIES_OF_VECTOR * 4 * ensemble.layout.size
    return Needs(preparing, rounds, disk, psutil.Process().memory_info().rss + vectors)
