"""The graph that gives verdicts, with what another program needs: token ids in, and any batch."""

import numpy as np

from upstander_detector.model.manifest import Manifest
from upstander_detector.onnx.assembly import Assembly
from upstander_detector.onnx.graph import FLOAT, Graph, Value
from upstander_detector.onnx.layers import rounded
from upstander_detector.onnx.member import GraphMember
from upstander_detector.onnx.session import LARGEST_ANYWHERE

_BOOL = 9


def exported_graph(assembly: Assembly, manifest: Manifest) -> bytes:
    """It reads a batch one row at a time, less its padding. So no text moves another's score."""
    graph = Graph()
    row = graph.inner()

    def tokens(member: GraphMember) -> tuple[Value, Value]:
        ids, mask = (row.input(f"{member.name}.{part}", np.int64, None) for part in ("ids", "mask"))
        ids, vocabulary = (
            ids.then("Compress", mask.then("Cast", to=_BOOL)),
            member.checkpoint.vocabulary,
        )
        if not manifest.int8:
            return ids, row.constant(vocabulary).then("Gather", ids)
        # A third of the weights are the vocabulary's, which no product reads.
        levels, scales = rounded(vocabulary, 127)
        words = row.constant(levels).then("Gather", ids).then("Cast", to=FLOAT)
        return ids, words * row.constant(scales[:, None]).then("Gather", ids)

    largest = LARGEST_ANYWHERE if manifest.int8 else None
    outputs = assembly.computed(assembly.members, tokens, largest, narrowest=0).outputs
    for name, value in zip(manifest.outputs, outputs, strict=True):
        row.output(f"{name}.row", value.then("Squeeze", [0]), None)
    names = [name for member in manifest.members for name in member.inputs]
    batch = [graph.input(name, np.int64, None, None) for name in names]
    rows = graph.node("Scan", batch, {"body": row, "num_scan_inputs": len(batch)}, len(outputs))
    named = dict(zip(manifest.outputs, rows, strict=True))
    return graph.finished(named, fingerprint=manifest.fingerprint)
