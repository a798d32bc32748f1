"""An ONNX graph, written as ordinary expressions.

It writes the few protocol buffer messages of `onnx.proto` itself, because importing the `onnx`
package takes longer than all the rest of a first verdict.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Operand: TypeAlias = "Value | ArrayLike"
Attribute = int | float | Sequence[int]
# A message is kept in pieces, so that the weights are copied once and not at every level.
_Pieces = list[bytes]

MICROSOFT = "com.microsoft"
FLOAT = 1
_TYPES = {"float32": FLOAT, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9}
_OPSETS = {"": 21, MICROSOFT: 1}
_IR_VERSION = 10


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Arrays and numbers that meet one become the graph's constants."""

    graph: "Graph"
    name: str

    def then(self, operator: str, *others: "Operand | None", **attributes: Attribute) -> "Value":
        return self.graph.node(operator, [self, *others], attributes)[0]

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

    def columns(self, places: Iterable[int]) -> "Value":
        return self.then("Gather", np.array(list(places), np.int64), axis=1)

    def split(self, sizes: Sequence[int], axis: int = 1) -> list["Value"]:
        return self.graph.node("Split", [self, list(sizes)], {"axis": axis}, len(sizes))


def joined(values: Sequence[Value]) -> Value:
    """Side by side."""
    return values[0].then("Concat", *values[1:], axis=1)


class Graph:
    def __init__(self) -> None:
        self._names = (f"v{number}" for number in count())
        self._body = _text(2, "upstander")

    def input(self, name: str, dtype: DTypeLike, *shape: int | None) -> Value:
        """None is a length that may differ from run to run."""
        self._body += _nested(11, _described(name, dtype, shape))
        return Value(self, name)

    def constant(self, values: ArrayLike) -> Value:
        array, name = np.asarray(values), next(self._names)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        tensor = [piece for size in array.shape for piece in _number(1, size)]
        tensor += _number(2, _TYPES[array.dtype.name]) + _text(8, name)
        self._body += _nested(5, tensor + _nested(9, [array.tobytes()]))
        return Value(self, name)

    def node(
        self,
        operator: str,
        inputs: Sequence["Operand | None"],
        attributes: dict[str, Attribute],
        outputs: int = 1,
    ) -> list[Value]:
        """An operator outside the standard is given with its domain, as in com.microsoft.Gelu."""
        domain, _, kind = operator.rpartition(".")
        results = [Value(self, next(self._names)) for _ in range(outputs)]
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

    def finished(self, output: Value, *shape: int | None) -> bytes:
        """The whole model, with one output in float32. The graph is left empty."""
        body, self._body = self._body, []
        model = _number(1, _IR_VERSION)
        for domain, version in _OPSETS.items():
            model += _nested(8, _text(1, domain) + _number(2, version))
        body += _nested(12, _described(output.name, np.float32, shape))
        return b"".join(model + _nested(7, body))


def _described(name: str, dtype: DTypeLike, shape: Sequence[int | None]) -> _Pieces:
    sizes = [p for size in shape for p in _nested(1, [] if size is None else _number(1, size))]
    tensor = _number(1, _TYPES[np.dtype(dtype).name]) + _nested(2, sizes)
    return _text(1, name) + _nested(2, _nested(1, tensor))


def _attribute(setting: Attribute) -> _Pieces:
    """Its value, and in field 20 the number of its type."""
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
