"""Statements that compute elements of a tensor, inlining the layers fused before it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import singledispatch
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.codegen.arguments import Arguments
from gpuacc.backends.opencl.compiler.codegen.index import Index, broadcast, variable
from gpuacc.graph import Array, Layer, Node, Tensor
from gpuacc.graph.sizes import assuming_nonzero


class LanesDiverge(Exception):
    """An emitter needs one index for all lanes and has none. It is then asked lane by lane."""


@singledispatch
def emit(layer: Layer, site: Site) -> str:
    """Returns C for a layer's output at a site. Families register their layers here."""
    raise NotImplementedError(layer.kind)


def is_injective(layer: Layer) -> bool:
    return emit.dispatch(type(layer)) is not emit.dispatch(Layer)


class Block:
    def __init__(self, arguments: Arguments, fused: Collection[Node]) -> None:
        self.arguments = arguments
        self.lines: list[str] = []
        self.given: dict[Tensor, str] = {}
        """Values that the template has computed."""
        self.allows_contraction = True
        self.only_fetches = False
        """Whether loads only have a CPU bring their place into its cache."""
        self._fused = fused
        self._known: dict[tuple[Tensor, Index, int], str] = {}
        self._numbers = count()

    def value(self, tensor: Tensor, index: Index, width: int) -> str:
        """Returns the name of a variable that holds `width` lanes of `tensor`."""
        if tensor in self.given:
            return self.given[tensor]
        key = (tensor, index, width)
        if key not in self._known:
            with assuming_nonzero(*tensor.shape):  # No element of an empty tensor is ever read.
                self._known[key] = self.let(tensor.info.dtype, width, self._express(*key))
        return self._known[key]

    def let(self, dtype: DTypeLike, width: int, expression: str) -> str:
        if expression.isidentifier():
            return expression
        name = self.new_name()
        self.lines.append(f"const {c.register(dtype, width)} {name} = {expression};")
        return name

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def text(self, index: Index) -> str:
        return index.render(self.arguments.size)

    @contextmanager
    def scope(self, heading: str) -> Iterator[None]:
        """Opens a braced block, whose variables end with it."""
        outer = dict(self._known)
        self.lines.append(f"{heading} {{")
        yield
        self.lines.append("}")
        self._known = outer

    def load(self, tensor: Tensor, index: Index, width: int) -> str:
        """Returns C that reads lanes from memory, at once if they are neighbours."""
        vector = c.register(tensor.info.dtype, width)
        if width > 1 and index.lane_stride == 0:
            return f"({vector})({self.load(tensor, index, 1)})"
        if width > 1 and not index.is_contiguous:
            return c.vector(vector, (self.load(tensor, index.at_lane(n), 1) for n in range(width)))
        if (number := tensor.number) is not None:
            return self.arguments.scalar(tensor, number, "constant_value")
        first, arguments = index.at_lane(0), self.arguments
        if self.only_fetches:
            self.lines.append(f"fetch_ahead({arguments.name(tensor)} + ({self.text(first)}), 0);")
            return "0"
        aligned = first.is_multiple_of(width) and not arguments.is_lent(tensor)
        pointer = arguments.buffer(tensor) if aligned else arguments.name(tensor)
        return c.load(arguments.storage(tensor), pointer, self.text(first), width, aligned)

    def _express(self, tensor: Tensor, index: Index, width: int) -> str:
        node = tensor.producer
        if node is None or node not in self._fused:
            return self.load(tensor, index, width)
        vector = c.register(tensor.info.dtype, width)
        if width > 1 and index.lane_stride == 0 and not self.given:
            return f"({vector})({self.value(tensor, index, 1)})"
        written, known = len(self.lines), dict(self._known)
        try:
            return emit(node.layer, Site(self, node, index, width))
        except LanesDiverge:
            del self.lines[written:]
            self._known = known
            return c.vector(vector, [self.value(tensor, index.at_lane(n), 1) for n in range(width)])


@dataclass(frozen=True)
class Site:
    """What an emitter is asked for: `width` lanes of a node's output, at a flat index."""

    block: Block
    node: Node
    index: Index
    width: int

    @property
    def n(self) -> str:
        """The suffix of vector types and library functions."""
        return c.suffix(self.width)

    def read(self, position: int, index: Index) -> str:
        """Returns lanes of an input, from a flat index of its own."""
        return self.block.value(self.node.inputs[position], index, self.width)

    def operands(self) -> list[str]:
        """Returns each input, broadcast to the output."""
        return [self._broadcast(tensor) for tensor in self.node.inputs]

    def parameter(self, label: str, values: ArrayLike, dtype: DTypeLike = np.int32) -> str:
        """Passes numbers from the host to the kernel, and broadcasts them to the output."""
        return self._broadcast(self.table(label, np.asarray(values, dtype)))

    def table(self, label: str, values: Array) -> Tensor:
        # The prefix keeps a template's own variables from hiding the argument.
        return self.block.arguments.table((self.node, label), values, f"op_{label}")

    def constant(self, value: float, dtype: DTypeLike) -> str:
        """Returns a vector with this literal in every lane."""
        return f"({c.register(dtype, self.width)})({c.literal(value, dtype)})"

    def let(self, dtype: DTypeLike, expression: str) -> str:
        return self.block.let(dtype, self.width, expression)

    def uniform(self, index: Index) -> str:
        """Returns C for an index that must be the same in every lane."""
        if index.lane_stride != 0:
            raise LanesDiverge
        return self.block.text(index)

    def coordinate(self, expression: str, bound: int) -> Index:
        """Makes an index of a C expression, which the caller keeps within [0, bound)."""
        return variable(self.block.let(np.int32, 1, expression), bound)

    def _broadcast(self, tensor: Tensor) -> str:
        index = broadcast(self.index, self.node.output.shape, tensor.shape)
        return self.block.value(tensor, index, self.width)
