"""The layers of the BERT family as ONNX operators, on one message's tokens."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from upstander_detector.onnx.checkpoint import Checkpoint, Weights
from upstander_detector.onnx.graph import MICROSOFT, GraphOps, Value

_TINY = 1e-12
# GELU goes down to -0.17, and dividing by a smaller peak than this would stretch that.
_LOWEST_PEAK = 1.0


class Layers:
    """With `largest`, weights are rounded to whole numbers up to that, in 8 bits.

    A product's input is then scaled by its own range. A run holds one message, so no other
    message can move that scale.
    """

    def __init__(self, checkpoint: Checkpoint, largest: int | None) -> None:
        self._weights, self._largest = checkpoint, largest

    def embed(self, words: Value) -> Value:
        weights, first = self._weights, self._weights.first_position
        places = weights["embeddings.position_embeddings.weight"][first:]
        if (kinds := "embeddings.token_type_embeddings.weight") in weights:
            places += weights[kinds][0]
        table = words.graph.constant(places[: weights.tokeniser.max_tokens])
        hidden = words + table.then("Slice", [0], words.then("Shape", end=1))
        hidden = self._norm(hidden, "embeddings.LayerNorm")
        if "embeddings_project.weight" in weights:
            return self._dense(hidden, ["embeddings_project"])
        return hidden

    def layer(self, index: int, hidden: Value, adapters: Mapping[str, Weights]) -> Value:
        """`adapters` are what to add to some modules' weights, by `<layer>.<module>`."""
        stack, heads = self._weights.stack, self._weights.heads
        *inputs, merge, first_norm, up, down, last_norm = (
            f"{stack}.{index}.{part}" for part in self._weights.parts
        )
        added = {f"{stack}.{path}": change for path, change in adapters.items()}
        size = self._weights.width // heads
        by_head = self._dense(hidden, inputs, added).then("Reshape", [0, 3 * heads, size])
        query, key, value = by_head.then("Transpose", perm=[1, 0, 2]).split([heads] * 3, 0)
        likeness = query @ key.then("Transpose", perm=[0, 2, 1]) * size**-0.5
        attended = (likeness.then("Softmax") @ value).then("Transpose", perm=[1, 0, 2])
        hidden = self._norm(
            hidden + self._dense(attended.then("Flatten"), [merge], added), first_norm
        )
        fed = self._feed_forward(hidden, first_norm, up, down, added)
        return self._norm(hidden + fed, last_norm)

    def _feed_forward(
        self, hidden: Value, norm: str, up: str, down: str, added: Mapping[str, Weights]
    ) -> Value:
        """Both products' inputs have a few huge values, which would leave the rest only a few of
        the 256 levels. Evening them out first cuts the error of a logit to about a third.
        """
        if self._largest is None:
            return self._dense(GraphOps().gelu(self._dense(hidden, [up], added)), [down], added)
        weights = self._weights
        rising, falling = (weights[f"{name}.weight"] + added.get(name, 0) for name in (up, down))
        # Here they are in the channels that the norm amplifies, so that gain moves to the weights.
        gains = np.abs(weights[f"{norm}.weight"])
        excess = np.maximum(gains / max(np.median(gains), _TINY), 1)
        wide = self._product(hidden / excess, rising * excess, weights[f"{up}.bias"])
        wide = wide.then(f"{MICROSOFT}.Gelu")
        # Here they are in a few tokens, so each token gets a scale of its own.
        peaks = wide.then("ReduceMax", [1]).then("Max", _LOWEST_PEAK)
        scaled = self._product(wide * peaks.then("Reciprocal"), falling, None)
        return scaled * peaks + weights[f"{down}.bias"]

    def _norm(self, hidden: Value, name: str) -> Value:
        gain, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return hidden.then("LayerNormalization", gain, bias, epsilon=self._weights.epsilon)

    def _dense(
        self, hidden: Value, names: Sequence[str], added: Mapping[str, Weights] | None = None
    ) -> Value:
        """Several modules on one input, side by side."""
        parts = [self._weights[f"{name}.weight"] + (added or {}).get(name, 0) for name in names]
        bias = np.concatenate([self._weights[f"{name}.bias"] for name in names])
        return self._product(hidden, np.concatenate(parts), bias)

    def _product(self, hidden: Value, weight: Weights, bias: Weights | None) -> Value:
        if self._largest is None:
            return hidden.then("Gemm", weight, bias, transB=1)
        levels, scales = rounded(weight, self._largest)
        return hidden.then(f"{MICROSOFT}.DynamicQuantizeMatMul", levels.T, scales, None, bias)


def rounded(weight: Weights, largest: int) -> tuple[NDArray[np.int8], Weights]:
    """Whole numbers up to `largest`, and a scale for each row. With one for each block of a row, no
    integer kernel is fast.
    """
    scales = np.maximum(np.abs(weight).max(1), _TINY) / largest
    return np.rint(weight / scales[:, None]).astype(np.int8), scales
