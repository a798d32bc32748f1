"""The fast path for verdicts: a model run by ONNX Runtime.

The graph is built from the model's own files whenever it is opened, so nothing can go stale.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_detector.model.compute import may_round
from upstander_detector.model.manifest import FIRST_ONLY
from upstander_detector.model.reader import Reader
from upstander_detector.model.runtime import Output
from upstander_detector.model.stored import Network
from upstander_detector.model.verdict import Logits
from upstander_detector.onnx.assembly import Assembly, Computed
from upstander_detector.onnx.batches import TOGETHER, Feed, in_batches, padded
from upstander_detector.onnx.checkpoint import NeedsTorchError
from upstander_detector.onnx.graph import Graph, GraphOps, Value
from upstander_detector.onnx.member import GraphMember
from upstander_detector.onnx.session import largest_weight, open_session

_OUTPUTS: tuple[Output, ...] = ("logits", "features", "pooled")


class OnnxRuntime:
    together = TOGETHER

    def __init__(self, network: Network, exact: bool = False) -> None:
        architecture = network.architecture
        # A model with no starter may be an earlier release's, whose scores must not move.
        largest = largest_weight() if architecture.voters and not exact and may_round() else None
        try:
            assembly = Assembly(network)
            self._members = members = assembly.members
            self._session = open_session(graph_of(assembly, largest))
        except (UpstanderError, NeedsTorchError):
            raise
        except Exception as error:  # Neither library has a base class for its errors.
            names = " or ".join(architecture.model.members)
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            raise UpstanderError(f"{names} cannot be loaded as an encoder ({cause}).") from error
        self.reader = Reader([m.checkpoint.tokeniser for m in members], architecture.rules)

    def run(self, windows: Sequence[str], output: Output, first_only: bool = False) -> Logits:
        # Private training reads the pooled states, and there no two windows share even a run.
        most = 1 if output == "pooled" else TOGETHER
        return in_batches(partial(self._run, output, first_only), windows, most)

    def _run(self, output: Output, first_only: bool, windows: Sequence[str]) -> Logits:
        feed: Feed = {FIRST_ONLY: np.array(True)} if first_only else {}
        for member in self._members:
            checkpoint, (places, words) = member.checkpoint, _vocabulary_inputs(member)
            idle = first_only and member is not self._members[0]
            tokens = [[0]] * len(windows) if idle else checkpoint.tokeniser.tokenise(windows)
            used = list(set(chain.from_iterable(tokens)))
            feed |= padded(member.name, tokens)
            feed[words], feed[places] = checkpoint.words(used), np.empty(max(used) + 1, np.int32)
            feed[places][used] = np.arange(len(used))
        rows: Logits = self._session.run([output], feed)[0]
        return rows


def graph_of(assembly: Assembly, largest: int | None) -> bytes:
    """A batch brings its own tokens' embeddings, so that the vocabulary stays on disk."""
    graph, joined = Graph(), GraphOps().joined

    def embed(member: GraphMember, ids: Value) -> Value:
        places, words = _vocabulary_inputs(member)
        rows = graph.input(places, np.int32, None).within(ids.graph).then("Gather", ids)
        return graph.input(words, np.float32, None, None).within(ids.graph).then("Gather", rows)

    def wanted(found: Computed) -> list[Value]:
        features = [*found.inputs[:-1], *found.outputs]
        return [joined(values) for values in (found.outputs, features, found.pooled)]

    return graph.finished(
        dict(zip(_OUTPUTS, assembly.scanned(graph, embed, wanted, largest), strict=True))
    )


def _vocabulary_inputs(member: GraphMember) -> tuple[str, str]:
    """Each token id's place among the embeddings, and those embeddings."""
    return f"{member.name}.places", f"{member.name}.words"
