"""An export's matrix products in 8 bits."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from upstander_detector.onnx.graph import MICROSOFT
from upstander_detector.onnx.runtime import LARGEST_ANYWHERE

# Adapters and heads are narrower, and would save nothing.
_NARROWEST = 32
_SHARED = {
    "int8.last_axis": np.array([-1]),
    "int8.tiny": np.array(1e-12, np.float32),
    "int8.step": np.array(1 / 127, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


def quantise(model: onnx.ModelProto) -> None:
    """Each token is scaled by itself, so that in another program's batch no message moves another's
    score. A column of weights has one scale: with one for each block, no integer kernel is fast.
    """
    graph, added = model.graph, dict(_SHARED)
    tensors, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    for node in graph.node:
        weight = tensors.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or len(weight.dims) != 2 or min(weight.dims) < _NARROWEST:
            nodes.append(node)
            continue
        values = numpy_helper.to_array(weight)
        scales = np.maximum(np.abs(values).max(0), 1e-12) / LARGEST_ANYWHERE
        levels = np.rint(values / scales).astype(np.int8)
        added |= {f"{weight.name}.levels": levels, f"{weight.name}.scales": scales}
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
