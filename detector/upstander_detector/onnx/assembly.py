"""A whole model as one graph. Verdicts and exports both come from here.

It takes a padded batch, and reads it one row at a time, less its padding. So no window moves
another's score, and a thread needs the interpreter only once for the batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from upstander_detector.model.family import NARROWEST_ROUNDED
from upstander_detector.model.heads import HEADS
from upstander_detector.model.manifest import FIRST_ONLY, token_inputs
from upstander_detector.model.stored import Network
from upstander_detector.onnx.checkpoint import NeedsTorchError
from upstander_detector.onnx.graph import BOOL, Graph, GraphOps, Value
from upstander_detector.onnx.member import GraphMember

# A protocol buffer holds 2 GiB, which is this many weights in float32 with room to spare.
_MOST_WEIGHTS = 400_000_000

Embed = Callable[[GraphMember, Value], Value]
"""From a member's token ids to their embeddings."""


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

    def scanned(
        self,
        graph: Graph,
        embed: Embed,
        wanted: Callable[[Computed], Sequence[Value]],
        largest: int | None,
        narrowest: int = NARROWEST_ROUNDED,
    ) -> list[Value]:
        """Gives `graph` its inputs, and returns a matrix for each value that is `wanted`.

        With `largest`, the weights of members that are at least `narrowest` wide are rounded to
        8 bits. If the first member may decide alone, the input `FIRST_ONLY` asks for that.
        """
        row, names = Graph(graph), [name for m in self.members for name in token_inputs(m.name)]
        given = {name: row.input(f"{name}.row", np.int64, None) for name in names}

        def tokens(member: GraphMember, scope: Graph) -> tuple[Value, Value]:
            padded, mask = (given[name].within(scope) for name in token_inputs(member.name))
            ids = padded.then("Compress", mask.then("Cast", to=BOOL))
            return ids, embed(member, ids)

        def pooled(member: GraphMember, scope: Graph, adapted: bool = True) -> Value:
            ids, words = leaders if member is leader else tokens(member, scope)
            adapters = member.adapters(self._tensors) if adapted else {}
            rounding = largest if member.checkpoint.width >= narrowest else None
            return member.pooled(ids.within(scope), words.within(scope), adapters, rounding)

        leader, *others = self.members
        leaders = tokens(leader, row)
        # Adapters on every layer double a member's cost, so a window may be allowed without them.
        bare = self._network.architecture.kind == "ranked" and bool(leader.adapters(self._tensors))
        first = pooled(leader, row, adapted=not bare)

        def results(scope: Graph, whole: bool) -> Sequence[Value]:
            own = pooled(leader, scope) if whole and bare else first.within(scope)
            return wanted(self._headed([own, *(pooled(m, scope) for m in others if whole)]))

        if self.cascades:
            branches = {"then_branch": Graph(row), "else_branch": Graph(row)}
            for branch, whole in zip(branches.values(), (False, True), strict=True):
                for value in (values := results(branch, whole)):
                    branch.output(value, None, None)
            values = row.node("If", [graph.switch(FIRST_ONLY)], branches, len(values))
        else:
            values = results(row, True)
        for value in values:
            row.output(value.then("Squeeze", [0]), None)
        batch = [graph.input(name, np.int64, None, None) for name in names]
        return graph.node("Scan", batch, {"body": row, "num_scan_inputs": len(batch)}, len(values))

    @property
    def cascades(self) -> bool:
        return bool(self._network.architecture.rules.clearly_allowed)

    def _headed(self, pooled: list[Value]) -> Computed:
        inputs = self._head.inputs(pooled)
        return Computed(pooled, inputs, self._network.outputs(self._head, inputs))
