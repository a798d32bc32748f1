"""The graph that gives verdicts, with the vocabulary in it, so that it needs only token ids."""

from upstander_detector.model.manifest import Manifest
from upstander_detector.onnx.assembly import Assembly
from upstander_detector.onnx.graph import FLOAT, Graph, Value
from upstander_detector.onnx.layers import rounded
from upstander_detector.onnx.member import GraphMember
from upstander_detector.onnx.session import LARGEST_ANYWHERE


def exported_graph(assembly: Assembly, manifest: Manifest) -> bytes:
    def embed(member: GraphMember, ids: Value) -> Value:
        vocabulary, constant = member.checkpoint.vocabulary, ids.graph.constant
        if not manifest.int8:
            return constant(vocabulary).then("Gather", ids)
        # A third of the weights are the vocabulary's, which no product reads.
        levels, scales = rounded(vocabulary, 127)
        words = constant(levels).then("Gather", ids).then("Cast", to=FLOAT)
        return words * constant(scales[:, None]).then("Gather", ids)

    graph, largest = Graph(), LARGEST_ANYWHERE if manifest.int8 else None
    outputs = assembly.scanned(graph, embed, lambda found: found.outputs, largest, narrowest=0)
    named = dict(zip(manifest.outputs, outputs, strict=True))
    return graph.finished(named, fingerprint=manifest.fingerprint, rows="apart")
