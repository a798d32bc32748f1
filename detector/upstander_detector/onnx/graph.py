"""An ONNX graph, written as ordinary expressions.

It writes the few protocol buffer messages of `onnx.proto` itself. `benchmarks/plumbing.py` shows
what importing the `onnx` package would add to a first verdict.
"""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from upstander_detector.model.ops import SHORTEST_BLOCK, NumpyOps

Operand: TypeAlias = "Value | ArrayLike"
Attribute: TypeAlias = "int | float | Sequence[int] | Graph"
# A message is kept in pieces, so that the weights are copied once and not at every level.
_Pieces = list[bytes]

MICROSOFT = "com.microsoft"
FLOAT, BOOL = 1, 9
_TYPES = {"float32": FLOAT, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": BOOL}
# The oldest that have all that we use, so that an export runs in as many runtimes as it can.
OPSET, IR_VERSION = 18, 8
_NO_END = 2**62
# ONNX Runtime keeps spare copies of an inner graph's constants, and passes it the outer ones anew
# on each turn of a loop. So only the few large ones go outside, where other tools look for weights.
_LARGE = 16_384


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Arrays and numbers that meet one become the graph's constants."""

    graph: "Graph"
    name: str

    def then(self, operator: str, *others: "Operand | None", **attributes: Attribute) -> "Value":
        return self.graph.node(operator, [self, *others], attributes)[0]

    def within(self, inner: "Graph") -> "Value":
        """The same tensor, for use in a loop's body or in a branch."""
        return Value(inner, self.name)

    def __add__(self, other: Operand) -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.then("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.then("Div", other)

    def __matmul__(self, other: Operand) -> "Value":
        return self.then("MatMul", other)

    def __getitem__(self, index: tuple[slice, slice | Sequence[int]]) -> "Value":
        """Every row, and some of the columns."""
        if not isinstance(columns := index[1], slice):
            return self.then("Gather", np.array(columns, np.int64), axis=1)
        end = _NO_END if columns.stop is None else columns.stop
        return self.then("Slice", [columns.start or 0], [end], [1])

    def split(self, sizes: Sequence[int], axis: int = 1) -> list["Value"]:
        return self.graph.node("Split", [self, list(sizes)], {"axis": axis}, len(sizes))


class GraphOps(NumpyOps):
    """A head's weights stay arrays, and become constants where they meet a value."""

    def joined(self, parts: Sequence[Value]) -> Value:
        return parts[0].then("Concat", *parts[1:], axis=1)

    def logsumexp(self, rows: Value) -> Value:
        return rows.then("ReduceLogSumExp", [1])

    def unit(self, rows: Value) -> Value:
        return rows / rows.then("ReduceL2", [1]).then("Max", SHORTEST_BLOCK)

    def softplus(self, values: Value) -> Value:
        return values.then("Softplus")

    def gelu(self, values: Value) -> Value:
        """Written out, in the form that ONNX Runtime makes one kernel of."""
        return values * ((values / math.sqrt(2)).then("Erf") + 1.0) * 0.5


class Graph:
    def __init__(self, outer: "Graph | None" = None) -> None:
        """With `outer`, it is to be the body of a loop or a branch there."""
        self._root: Graph = outer._root if outer else self
        self._numbers, self._domains = count(), {"": OPSET}
        self._body = _text(2, "upstander")

    def input(self, name: str, dtype: DTypeLike, *shape: int | None) -> Value:
        """None is a length that may differ from run to run."""
        self._body += _nested(11, _described(name, dtype, shape))
        return Value(self, name)

    def switch(self, name: str) -> Value:
        """An input that may be left out, and is then false."""
        self.constant(False, name)
        return self.input(name, np.bool_)

    def constant(self, values: ArrayLike, name: str | None = None) -> Value:
        array, name = np.asarray(values), name or self._name()
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        tensor = [piece for size in array.shape for piece in _number(1, size)]
        tensor += _number(2, _TYPES[array.dtype.name]) + _text(8, name)
        holder = self._root if array.nbytes >= _LARGE else self
        holder._body += _nested(5, tensor + _nested(9, [array.tobytes()]))
        return Value(self, name)

    def node(
        self,
        operator: str,
        inputs: Sequence["Operand | None"],
        attributes: Mapping[str, Attribute],
        outputs: int = 1,
    ) -> list[Value]:
        """An operator outside the standard is given with its domain, as in com.microsoft.Gelu."""
        domain, _, kind = operator.rpartition(".")
        self._root._domains.setdefault(domain, 1)
        results = [Value(self, self._name()) for _ in range(outputs)]
        node = _text(4, kind) + _text(7, domain)
        for given in inputs:
            value = given if given is None or isinstance(given, Value) else self.constant(given)
            node += _text(1, value.name if value else "")
        for result in results:
            node += _text(2, result.name)
        for name, setting in attributes.items():
            node += _nested(5, _text(1, name) + _attribute(setting))
        self._body += _nested(1, node)
        return results

    def output(self, value: Value, *shape: int | None, name: str | None = None) -> None:
        """In float32."""
        name = name or self._name()
        self._body += _nested(1, _text(4, "Identity") + _text(1, value.name) + _text(2, name))
        self._body += _nested(12, _described(name, np.float32, shape))

    def finished(self, outputs: Mapping[str, Value], **about: str) -> bytes:
        """The whole model, whose outputs are matrices. The graph is left empty."""
        for name, value in outputs.items():
            self.output(value, None, None, name=name)
        model = _number(1, IR_VERSION)
        for domain, version in self._domains.items():
            model += _nested(8, _text(1, domain) + _number(2, version))
        for key, text in about.items():
            model += _nested(14, _text(1, key) + _text(2, text))
        return b"".join(model + _nested(7, self.taken()))

    def taken(self) -> _Pieces:
        body, self._body = self._body, []
        return body

    def _name(self) -> str:
        return f"v{next(self._root._numbers)}"


def _described(name: str, dtype: DTypeLike, shape: Sequence[int | None]) -> _Pieces:
    sizes = [p for size in shape for p in _nested(1, [] if size is None else _number(1, size))]
    tensor = _number(1, _TYPES[np.dtype(dtype).name]) + _nested(2, sizes)
    return _text(1, name) + _nested(2, _nested(1, tensor))


def _attribute(setting: Attribute) -> _Pieces:
    """Its value, and in field 20 the number of its type."""
    if isinstance(setting, Graph):
        return _nested(6, setting.taken()) + _number(20, 5)
    if isinstance(setting, float):
        return [_varint(2 << 3 | 5), struct.pack("<f", setting), *_number(20, 1)]
    if isinstance(setting, int):
        return _number(3, setting) + _number(20, 2)
    return [piece for each in setting for piece in _number(8, each)] + _number(20, 7)


def _number(field: int, value: int) -> _Pieces:
    return [_varint(field << 3) + _varint(value % 2**64)]


def _text(field: int, value: str) -> _Pieces:
    return _nested(field, [value.encode()])


def _nested(field: int, pieces: _Pieces) -> _Pieces:
    return [_varint(field << 3 | 2) + _varint(sum(map(len, pieces))), *pieces]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
