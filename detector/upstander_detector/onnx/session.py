"""ONNX Runtime, as verdicts use it."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from upstander_detector.onnx.graph import FLOAT, Graph

_ERRORS_ONLY = 3
LARGEST_ANYWHERE = 64
"""Without VNNI, x86 adds each pair of 8-bit products in 16 bits, which larger weights overflow."""


def open_session(model: Path | bytes, options: Any = None) -> Any:
    """Each run keeps to its caller's thread: a core does more on a message of its own than on
    half of another's.
    """
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
    session = onnxruntime.InferenceSession(
        model,
        options,
        providers=["CPUExecutionProvider"],
        # On a CPU that kernel takes four times as long as the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
        enable_fallback=False,
    )
    session._model_bytes = None  # A second copy of the weights, kept only to fall back on.
    return session


@cache
def largest_weight() -> int:
    """The largest 8-bit weight that this processor multiplies exactly."""
    graph, width = Graph(), 64
    weights = np.full((width, width), 127, np.int8)
    product = graph.input("x", np.uint8, width, width).then("MatMulInteger", weights)
    session = open_session(graph.finished({"y": product.then("Cast", to=FLOAT)}))
    (found,) = session.run(None, {"x": np.full((width, width), 255, np.uint8)})
    return 127 if (found == 255 * 127 * width).all() else LARGEST_ANYWHERE
