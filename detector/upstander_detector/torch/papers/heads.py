"""The papers' heads. Each may end in a fitted fusion, and each is handed VADER's scores last."""

from collections.abc import Sequence

from torch import Tensor, nn

from upstander_common.plan.layout import FUSION
from upstander_detector.model.architecture import Architecture
from upstander_detector.model.heads.linear import Head, Shapes
from upstander_detector.model.ops import Ops, Weights
from upstander_detector.model.pooling import Blocks
from upstander_detector.torch.papers.fusion import FittedFusion
from upstander_detector.torch.papers.gbls import Gbls


class FusedHead(Head):
    def __init__(self, architecture: Architecture, blocks: Sequence[Blocks], ops: Ops) -> None:
        model = architecture.model
        self.fusion = FittedFusion(model, ops) if model.fits_fusion else None
        super().__init__(architecture, blocks, ops)
        self.weights |= {FUSION: self.fusion.weights} if self.fusion else {}

    @property
    def shapes(self) -> Shapes:
        fusion = {FUSION: tuple(self.fusion.weights.shape)} if self.fusion else {}
        return self._member_shapes() | fusion

    def logits(self, inputs: Sequence[Tensor]) -> Tensor:
        logits: Tensor = (
            self.fusion(self.opinions(inputs)) if self.fusion else super().logits(inputs)
        )
        return logits

    def _member_shapes(self) -> Shapes:
        return super().shapes


class FirstTokenHead(FusedHead):
    """A linear layer on the first token's last state as it stands, as in ordinary fine-tuning."""

    def bounded(self, name: str, change: Weights) -> Weights:
        """Its inputs are not normalised."""
        return change.clip(-5, 5) if name.endswith(".head") else super().bounded(name, change)

    def _features(self, member: int, centred: Tensor) -> Tensor:
        return nn.functional.pad(centred, (0, 1), value=1.0)


class BroadHead(FusedHead):
    """A gated broad learning system on each member. Until it is `trained`, its neck answers."""

    trained = False

    def __init__(self, architecture: Architecture, blocks: Sequence[Blocks], ops: Ops) -> None:
        model, coupled = architecture.model, architecture.couples_examples
        self.systems = nn.ModuleDict(
            {
                name: Gbls(
                    own.last, len(model.labels), model.gbls, coupled, architecture.seed, name
                )
                for name, own in zip(model.short_names, blocks, strict=True)
            }
        )
        super().__init__(architecture, blocks, ops)
        self.systems.to(self.weights[f"{self.names[0]}.centre"].device).eval()
        self.weights |= self._tensors()

    @property
    def members(self) -> list[Gbls]:
        return [system for system in self.systems.values() if isinstance(system, Gbls)]

    @property
    def feature_widths(self) -> list[int]:
        return [system.width for system in self.members]

    def bounded(self, name: str, change: Weights) -> Weights:
        """A batch norm's variances are among its weights."""
        own = name.split(".")[1] in ("head", "neck", "dropped")
        return change.clip(-10_000, 10_000) if own else super().bounded(name, change)

    def inputs(self, pooled: Sequence[Tensor]) -> list[Tensor]:
        features = [
            system.reduced(states - self.weights[f"{name}.centre"], pooled[-1])
            for name, system, states in zip(self.names, self.members, pooled, strict=False)
        ]
        return [*features, self._evidence(pooled)]

    def opinions(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.members, inputs, strict=False)
        return [system.broad(x) if self.trained else system.trial(x) for system, x in pairs]

    def _tensors(self) -> dict[str, Tensor]:
        systems = zip(self.names, self.members, strict=True)
        return {f"{name}.{key}": t for name, own in systems for key, t in own.tensors().items()}

    def _member_shapes(self) -> Shapes:
        centres = {f"{n}.centre": (b.width,) for n, b in zip(self.names, self.blocks, strict=True)}
        return {name: tuple(t.shape) for name, t in self._tensors().items()} | centres


HEADS: dict[str, type[Head]] = {"linear": FusedHead, "cls": FirstTokenHead, "gbls": BroadHead}
