"""A whole model as a graph that reads one window. Verdicts and exports both come from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from upstander_detector.model.family import NARROWEST_ROUNDED
from upstander_detector.model.heads import HEADS
from upstander_detector.model.stored import Network
from upstander_detector.onnx.checkpoint import NeedsTorchError
from upstander_detector.onnx.graph import GraphOps, Value
from upstander_detector.onnx.member import GraphMember

# A protocol buffer holds 2 GiB, which is this many weights in float32 with room to spare.
_MOST_WEIGHTS = 400_000_000

Tokens = Callable[[GraphMember], tuple[Value, Value]]
"""A member's token ids in the graph, and their embeddings."""


@dataclass(frozen=True)
class Computed:
    """Each is a matrix of one row."""

    pooled: list[Value]
    inputs: list[Value]
    outputs: list[Value]


class Assembly:
    def __init__(self, network: Network) -> None:
        architecture = network.architecture
        if architecture.kind not in HEADS:
            raise NeedsTorchError("it was trained by one of the papers' recipes")
        self.members = [GraphMember(architecture, member) for member in architecture.members]
        if sum(member.checkpoint.size for member in self.members) > _MOST_WEIGHTS:
            raise NeedsTorchError(f"its members have more than {_MOST_WEIGHTS:,} weights")
        blocks = [member.blocks for member in self.members]
        self._head = HEADS[architecture.kind](architecture, blocks, GraphOps())
        adapters = {name: shape for m in self.members for name, shape in m.shapes.items()}
        self._network, self._tensors = network, network.tensors(self._head.shapes | adapters)
        self._head.load(self._tensors)

    def computed(
        self,
        members: Sequence[GraphMember],
        tokens: Tokens,
        largest: int | None,
        narrowest: int = NARROWEST_ROUNDED,
    ) -> Computed:
        """By all of the members, or by the first few. With `largest`, the weights of those that are
        at least `narrowest` wide are rounded to 8 bits.
        """
        pooled = [
            m.pooled(
                *tokens(m), self._tensors, largest if m.checkpoint.width >= narrowest else None
            )
            for m in members
        ]
        inputs = self._head.inputs(pooled)
        return Computed(pooled, inputs, self._network.outputs(self._head, inputs))
