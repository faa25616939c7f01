"""An ONNX node while it is translated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.file import Graph, Node
from gpuacc.frontends.onnx.float16 import add_unrounded, unrounded
from gpuacc.frontends.source import Operation
from gpuacc.graph import Layer, Network, Shape, Tensor
from gpuacc.layers import Cast

_REQUIRED: Any = object()


@dataclass(frozen=True)
class TensorSequence:
    """A value of ONNX's sequence type. Its length is known while the graph is traced."""

    items: tuple[Tensor, ...]


Value: TypeAlias = Tensor | TensorSequence


Reopen: TypeAlias = Callable[[Network, Sequence[Tensor], Tensor | None], "Tracer"]
"""Recreates a scope in a subgraph's network, from the captured tensors and a loop's iteration."""


class Tracer(Protocol):
    """What a converter sees of the `Scope` that its node is in."""

    @property
    def network(self) -> Network: ...
    @property
    def opset(self) -> int: ...
    @property
    def path(self) -> tuple[str, ...]: ...
    @property
    def run_count(self) -> Tensor | None: ...

    def at_opset(self, opset: int) -> Tracer: ...

    def closure(self, graph: Graph) -> tuple[list[Tensor], Reopen]: ...

    def trace(
        self, graph: Graph, inputs: Sequence[Tensor | None], name: str = ""
    ) -> list[Tensor]: ...


class OnnxOperation(Operation):
    """An ONNX node being converted. It records which attributes are read, so none is ignored."""

    def __init__(self, scope: Tracer, node: Node, inputs: Sequence[Value | None]) -> None:
        tensors = [x if isinstance(x, Tensor) else None for x in inputs]
        super().__init__(scope.network, "/".join((*scope.path, node.name)), tensors)
        self.scope, self.node, self.opset = scope, node, scope.opset
        self._inputs, self._unread = inputs, set(node.attributes)

    def add_all(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        return add_unrounded(self.network, self.name, layer, inputs)

    def rounded(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        """Casts `x`, and makes a later cast back to float32 see the rounded values."""
        if dtype == np.float16 and (source := unrounded(x) or x).info.dtype == np.float32:
            return self.add(Cast(dtype, is_explicit=True), source)
        return self.cast(x, dtype)

    def sequence(self, position: int) -> tuple[Tensor, ...]:
        if not isinstance(value := self._inputs[position], TensorSequence):
            raise ModelError(f"input {position} is not a sequence")
        return value.items

    def applied(
        self, kind: str, inputs: Sequence[Tensor | None], opset: int = 0, /, **attributes: Any
    ) -> Tensor:
        """Applies another ONNX operator, for a node that is defined in terms of it."""
        names = tuple(map(str, range(len(inputs))))
        node = Node(kind, kind, names, ("result",), attributes)
        graph = Graph(names, node.outputs, (node,), {}, {})
        return self.scope.at_opset(opset or self.opset).trace(graph, inputs, self.node.name)[0]

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        self._unread.discard(name)
        value = self.node.attributes.get(name, default)
        if value is _REQUIRED:
            raise ModelError(f"attribute {name} is missing")
        return value

    def choice(self, name: str, *supported: Any) -> Any:
        """Returns an attribute, which must be one of `supported`. The first is its default."""
        value = self.get(name, supported[0])
        if value not in supported:
            raise UnsupportedError(f"unsupported attribute {name} = {value!r}")
        return value

    def ignore(self, *names: str) -> None:
        """Marks attributes as read, for those that cannot change the result."""
        self._unread.difference_update(names)

    def remaining(self) -> dict[str, Any]:
        """Returns the unread attributes, to pass on to another operator, and marks them read."""
        return {name: self.get(name) for name in sorted(self._unread)}

    def axis(self, default: int = _REQUIRED, rank: int | None = None) -> int:
        """Returns the `axis` attribute as a non-negative axis of the first input, or of `rank`."""
        return from_front(self.get("axis", default), self[0].info.rank if rank is None else rank)

    def axes(self, position: int = 1) -> Shape | None:
        """Returns `axes` from the input at `position`, or from the attribute of older opsets."""
        axes: Shape | None = self.get("axes", None)
        return self.integers(position) if self.optional(position) else axes

    def scalar(self, position: int, default: Any = _REQUIRED) -> Any:
        """Returns the single number in an input that decides a shape or an option."""
        if default is not _REQUIRED and not self.filled(position):
            return default
        return self.value(position).item()

    def filled(self, position: int) -> Tensor | None:
        """Returns an input, or `None` if it is omitted or empty, as exporters also write it."""
        tensor = self.optional(position)
        return tensor if tensor and tensor.info.size else None

    def wants(self, position: int) -> bool:
        """Whether anything reads this optional output."""
        return any(self.node.outputs[position : position + 1])

    def refuse_unread(self) -> None:
        if self._unread:
            raise UnsupportedError(f"unsupported attribute {', '.join(sorted(self._unread))}")


Converter: TypeAlias = Callable[[OnnxOperation], Value | Sequence[Value | None] | None]
"""Adds a node's layers, and returns its results, or `None` to use ONNX's function body.

Within a list of results, `None` stands for an optional output that is unsupported.
"""


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is outside rank {rank}")
    return axis % rank


def in_float32(converter: Callable[[OnnxOperation], Tensor]) -> Converter:
    """Wraps a converter to compute in float32, where 16-bit floats would round or overflow."""

    def convert(op: OnnxOperation) -> Tensor:
        dtype = op[0].info.dtype
        op.operands = [
            op.cast(x, np.float32) if x and x.info.is_float and x.info.dtype.itemsize == 2 else x
            for x in op.operands
        ]
        return op.cast(converter(op), dtype)

    return convert
