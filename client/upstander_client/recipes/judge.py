"""Training on from a stored model that has a judge. The judge itself stays as it is."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from upstander_client.recipes.plain import Recipe, bundled_statements
from upstander_client.training.shard import Shard
from upstander_detector.files.clean import Example
from upstander_detector.model.targets import Targets


class JudgeRecipe(Recipe):
    def targets(self, examples: Sequence[Example], own_labels: Sequence[str] = ()) -> Targets:
        """No site's message is one on which to defer."""
        return np.pad(super().targets(examples, own_labels), ((0, 0), (0, 1)))

    @cached_property
    def public_examples(self) -> Shard:
        """The sentences on which the heads learn to defer."""
        deferring = np.eye(self.ensemble.head.rows, dtype=np.int8)[-1]
        return self.shard(
            bundled_statements(self.plan.model.labels[0]),
            private=False,
            targeter=lambda rows: np.tile(deferring, (len(rows), 1)),
        )
