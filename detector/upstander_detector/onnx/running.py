"""The fast path for verdicts: a model run by ONNX Runtime, one window at a time.

The graph is built from the model's own files whenever it is opened, so nothing can go stale.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from upstander_common.errors import UpstanderError
from upstander_detector.model.compute import may_round
from upstander_detector.model.cores import shared_out
from upstander_detector.model.reader import Reader
from upstander_detector.model.runtime import Output
from upstander_detector.model.stored import Network
from upstander_detector.model.verdict import Logits
from upstander_detector.onnx.assembly import Assembly
from upstander_detector.onnx.checkpoint import NeedsTorchError
from upstander_detector.onnx.graph import Graph, GraphOps, Value
from upstander_detector.onnx.member import GraphMember
from upstander_detector.onnx.session import largest_weight, open_session

# The most windows whose embeddings are held at once.
_FED = 32


class OnnxRuntime:
    # A run pushes Python's data out of the cache, so each step takes several messages at once.
    together = 16

    def __init__(self, network: Network, exact: bool = False) -> None:
        architecture = network.architecture
        # A model with no starter may be an earlier release's, whose scores must not move.
        largest = largest_weight() if architecture.voters and not exact and may_round() else None
        try:
            assembly = Assembly(network)
            self._members = members = assembly.members
            counts = {len(members), 1 if architecture.rules.clearly_allowed else len(members)}
            self._sessions = {n: open_session(graph_of(assembly, n, largest)) for n in counts}
        except (UpstanderError, NeedsTorchError):
            raise
        except Exception as error:  # Neither library has a base class for its errors.
            names = " or ".join(architecture.model.members)
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            raise UpstanderError(f"{names} cannot be loaded as an encoder ({cause}).") from error
        self.reader = Reader([m.checkpoint.tokeniser for m in members], architecture.rules)

    def run(self, windows: Sequence[str], output: Output, first_only: bool = False) -> Logits:
        members = self._members[:1] if first_only else self._members
        run, rows = partial(self._sessions[len(members)].run, [output]), []
        for start in range(0, len(windows), _FED):
            part = windows[start : start + _FED]
            feeds: list[dict[str, Any]] = [{} for _ in part]
            for member in members:
                checkpoint, (ids, words) = member.checkpoint, _inputs(member)
                for feed, tokens in zip(feeds, checkpoint.tokeniser.tokenise(part), strict=True):
                    feed[ids], feed[words] = np.array(tokens, np.int64), checkpoint.words(tokens)
            rows += [row for (row,) in shared_out(run, feeds)]
        return np.concatenate(rows)


def graph_of(assembly: Assembly, members: int, largest: int | None) -> bytes:
    """The embeddings are fed in, so that the vocabulary stays on disk."""
    graph, joined = Graph(), GraphOps().joined

    def tokens(member: GraphMember) -> tuple[Value, Value]:
        ids, words = _inputs(member)
        return graph.input(ids, np.int64, None), graph.input(words, np.float32, None, None)

    found = assembly.computed(assembly.members[:members], tokens, largest)
    features = [*found.inputs[:-1], *found.outputs]
    parts = {"logits": found.outputs, "features": features, "pooled": found.pooled}
    return graph.finished({name: joined(values) for name, values in parts.items()})


def _inputs(member: GraphMember) -> tuple[str, str]:
    return f"{member.name}.ids", f"{member.name}.words"
