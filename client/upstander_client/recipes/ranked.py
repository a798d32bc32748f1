"""The default: training a correction in the starters' public bases."""

from dataclasses import replace
from functools import cached_property, partial

from upstander_client.recipes.default import DefaultRecipe
from upstander_client.training.features import Encoders
from upstander_client.training.gradients import Gradients
from upstander_common.plan import PhaseName
from upstander_detector.model.basis import ADAPTERS
from upstander_detector.onnx.frozen import frozen_member


class RankedRecipe(DefaultRecipe):
    public_examples = None
    """The server holds the model to the starters, by statistics that come with them."""

    @cached_property
    def _encoders(self) -> Encoders:
        """On a processor, 8 bits are three times as fast, and are what a verdict will use."""
        architecture = self.ensemble.architecture
        if self.ensemble.members[0].encoder.fixed:
            return {}
        runtimes = {
            member.name: frozen_member(architecture, member) for member in architecture.members
        }
        return {name: partial(own.run, output="pooled") for name, own in runtimes.items()}

    def _gradients(self, phase: PhaseName) -> Gradients:
        members = self.ensemble.members if phase == "adapters" else ()
        ranked = {f"{m.name}.{ADAPTERS}": m.ranked for m in members if m.ranked}
        return replace(super()._gradients(phase), ranked=ranked)
