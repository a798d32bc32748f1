"""An export of a model that only torch can run: the papers' heads, or another architecture."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from upstander_common.errors import UpstanderError
from upstander_detector.model.manifest import TONE, Manifest
from upstander_detector.onnx.graph import IR_VERSION, MICROSOFT, OPSET
from upstander_detector.onnx.layers import rounded
from upstander_detector.onnx.session import LARGEST_ANYWHERE
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.running import TorchRuntime

# A protocol buffer holds 2 GiB, and the graph itself needs some of it.
MAX_BYTES = 2_000_000_000
_SAMPLES = ("a", "a b c", "a b")
# Adapters and heads are narrower, and would save nothing.
_NARROWEST = 32
_SHARED = {
    "int8.last_axis": np.array([-1]),
    "int8.tiny": np.array(1e-12, np.float32),
    "int8.step": np.array(1 / 127, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


def traced_graph(runtime: TorchRuntime, manifest: Manifest) -> bytes:
    """Logits from each member's token ids and mask. The runtime is of no use afterwards."""
    ensemble, members, int8 = runtime.ensemble, manifest.members, manifest.int8
    samples = [
        tensor.long()
        for member in ensemble.members
        for tensor in member.encoder.states(member.encoder.tokenise(_SAMPLES))[1:]
    ]
    whole = _Whole(runtime).eval().requires_grad_(False)
    if (size := sum(p.nbytes for p in whole.parameters())) > MAX_BYTES:
        raise UpstanderError(
            f"the members hold {size:,} bytes of weights, and one ONNX file may hold {MAX_BYTES:,}."
        )
    if int8:
        for network in whole.networks:
            network.set_input_embeddings(_Int8Embedding(network.get_input_embeddings()))
    axes = [{0: "windows", 1: f"tokens_{i}"} for i in range(len(members)) for _ in range(2)]
    names = [name for member in members for name in member.inputs]
    if ensemble.reader.reads_tone:
        (tone,) = ensemble.extras(_SAMPLES)
        samples, axes, names = [*samples, tone], [*axes, {0: "windows"}], [*names, TONE]
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (samples,),
                input_names=names,
                output_names=manifest.outputs,
                dynamic_shapes=(axes,),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UpstanderError(f"torch cannot export these members to ONNX: {cause}") from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    # The exporter notes a stack trace on each node, with this machine's paths in it.
    for node in graph.graph.node:
        del node.metadata_props[:]
    graph.ir_version = IR_VERSION
    if int8:
        _round_products(graph)
    helper.set_model_props(graph, {"fingerprint": manifest.fingerprint})
    return graph.SerializeToString()


def _round_products(model: onnx.ModelProto) -> None:
    """The graph may be given a whole batch, so each token is scaled by itself."""
    graph, added = model.graph, dict(_SHARED)
    tensors, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    for node in graph.node:
        weight = tensors.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or len(weight.dims) != 2 or min(weight.dims) < _NARROWEST:
            nodes.append(node)
            continue
        levels, scales = rounded(numpy_helper.to_array(weight).T, LARGEST_ANYWHERE)
        added |= {f"{weight.name}.levels": levels.T, f"{weight.name}.scales": scales}
        nodes += _product(node.input[0], weight.name, node.output[0])
    # The query, key and value share an input, and so the nodes that round it.
    nodes = list({tuple(node.output): node for node in nodes}.values())
    tensors |= {name: numpy_helper.from_array(array, name) for name, array in added.items()}
    used = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in tensors.items() if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))


def _product(x: str, weight: str, result: str) -> list[onnx.NodeProto]:
    node = helper.make_node
    operands = [f"{x}.levels", f"{weight}.levels", "int8.step", f"{weight}.scales", "int8.zero"]
    return [
        node("Abs", [x], [f"{x}.sizes"]),
        node("ReduceMax", [f"{x}.sizes", "int8.last_axis"], [f"{x}.largest"]),
        node("Max", [f"{x}.largest", "int8.tiny"], [f"{x}.peak"]),
        node("Div", [x, f"{x}.peak"], [f"{x}.shares"]),
        node("QuantizeLinear", [f"{x}.shares", "int8.step", "int8.zero"], [f"{x}.levels"]),
        node("MatMulIntegerToFloat", operands, [f"{result}.scaled"], domain=MICROSOFT),
        node("Mul", [f"{result}.scaled", f"{x}.peak"], [result]),
    ]


class _Whole(nn.Module):
    def __init__(self, runtime: TorchRuntime) -> None:
        super().__init__()
        self.runtime, ensemble = runtime, runtime.ensemble
        self.networks: Any = nn.ModuleList(m.encoder.network for m in ensemble.members)
        for member in ensemble.members:
            _unaccelerated(member.encoder.layers)
            member.encoder = _TensorEncoder(member.encoder)  # type: ignore[assignment]

    def forward(self, inputs: list[Any]) -> list[Tensor]:
        members, head = enumerate(self.runtime.ensemble.members), self.runtime.ensemble.head
        pooled = [m.encode_padded(inputs[2 * i : 2 * i + 2])[0] for i, m in members]
        tone = inputs[-1] if len(inputs) % 2 else pooled[0][:, :0]
        return self.runtime.network.outputs(head, head.inputs([*pooled, tone]))


class _TensorEncoder:
    """Stands in for an encoder, but takes padded ids and their mask: lists cannot be traced."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self.depth = encoder, encoder.depth

    def states(
        self, tokens: Sequence[Tensor], resume: tuple[int, Tensor] | None = None
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        (ids, mask), encoder = tokens, self._encoder
        encoder._states, encoder._resume = [], resume
        output = encoder.network(input_ids=ids, attention_mask=mask)
        return [*encoder._states, output.last_hidden_state], ids, mask.bool()


def _unaccelerated(layers: nn.Module) -> None:
    """ONNX has no name for the oneDNN product that frozen linear layers were given."""
    for layer in layers.modules():
        if type(layer) is nn.Linear:
            vars(layer).pop("forward", None)


class _Int8Embedding(nn.Module):
    """A third of the weights are the vocabulary's, which no product reads."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        levels, scales = rounded(embedding.weight.detach().numpy(), 127)
        self.scales = nn.Buffer(torch.from_numpy(scales[:, None]))
        self.table = nn.Buffer(torch.from_numpy(levels))

    def forward(self, ids: Tensor) -> Tensor:
        look_up = nn.functional.embedding
        return look_up(ids, self.table).float() * look_up(ids, self.scales)
