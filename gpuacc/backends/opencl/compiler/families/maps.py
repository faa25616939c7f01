"""Kernels that have no anchor op: each output is an expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from gpuacc.backends.opencl.compiler.codegen.arguments import Arguments
from gpuacc.backends.opencl.compiler.codegen.block import Block
from gpuacc.backends.opencl.compiler.codegen.index import Index, lanes, variable
from gpuacc.backends.opencl.compiler.codegen.writer import KernelSpec
from gpuacc.backends.opencl.compiler.families.grid import choose_grid, vector_width
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Node, Shape, Tensor
from gpuacc.graph.sizes import same, varies
from gpuacc.layers import Reshape, Transpose
from gpuacc.layers.elementwise import Elementwise

_FEWEST_TURNED = 1024
_SHUFFLES = 4
"""About so many loads' worth of time goes into turning a vector."""


@dataclass(frozen=True)
class Turn:
    """The output as [plane, row, column], where vectors are computed down the rows."""

    shape: Shape
    width: int

    @property
    def index(self) -> Index:
        planes, length, breadth = self.shape
        tiles, tail = divmod(length, self.width)
        first = (
            variable("row", length - self.width + 1)
            if tail
            else variable("row", tiles) * self.width
        )
        row = variable("plane", planes) * length + first + lanes(self.width)
        return row * breadth + variable("column", breadth)


def map_spec(nodes: Sequence[Node], target: Target) -> KernelSpec:
    output = nodes[-1].output.info
    is_flat = all(
        isinstance(node.layer, Elementwise | Reshape)
        and (same(tensor.info.size, 1) or same(tensor.info.size, output.size))
        for node in nodes
        for tensor in node.inputs
    )
    # Rows follow the last layer that cares about shape, so that its divisions cancel.
    shaped = next((n for n in reversed(nodes) if not isinstance(n.layer, Reshape)), nodes[-1])
    shape = [n for n in shaped.output.shape if varies(n) or n > 1]
    columns = output.size if is_flat or not shape else shape[-1]
    rows = output.size // columns
    if target.for_cpu and (turn := _best_turn(nodes, shape, target)):
        (planes, length, breadth), width = turn.shape, turn.width
        rows, columns = planes * ceil_div(length, width), ceil_div(breadth, width)
        schedule = choose_grid(rows, columns, target, min(width, breadth), widest=1)
        names = {"rows": rows, "columns": columns, "turn": turn}
        return KernelSpec("map/turn", "turn", schedule, schedule.items(rows, columns), names)
    schedule = choose_grid(rows, columns, target)
    names = {"rows": rows, "columns": columns}
    return KernelSpec("map/map", "map", schedule, schedule.items(rows, columns), names)


def _best_turn(nodes: Sequence[Node], shape: Sequence[int], target: Target) -> Turn | None:
    """One that at least halves the loads, where a transpose has scattered a vector's lanes."""
    output, width = nodes[-1].output.info, target.vector_width
    if not any(isinstance(node.layer, Transpose) for node in nodes):
        return None
    if any(node.varies for node in nodes) or output.size < _FEWEST_TURNED:
        return None
    turns = [
        Turn((math.prod(shape[:i]), math.prod(shape[i:j]), math.prod(shape[j:])), width)
        for i, j in combinations(range(len(shape)), 2)
        if math.prod(shape[i:j]) >= width and output.dtype.itemsize <= 4
    ]
    plain = vector_width(shape[-1], target)
    row = variable("row", output.size // shape[-1]) * shape[-1]
    usual = _loads(
        nodes, row + variable("vector", shape[-1] // plain) * plain + lanes(plain), plain
    )
    if usual <= _SHUFFLES and plain == width:
        return None
    costs = {turn: _loads(nodes, turn.index, width) + _SHUFFLES for turn in turns}
    best = min(turns, key=costs.__getitem__, default=None)
    return best if best and 2 * costs[best] <= usual * width / plain else None


class _Counting(Block):
    loads = 0

    def load(self, tensor: Tensor, index: Index, width: int) -> str:
        self.loads += 1 if index.is_contiguous or index.lane_stride == 0 else width
        return "0"


def _loads(nodes: Sequence[Node], index: Index, width: int) -> int:
    """How many it takes to compute one vector of the output."""
    output = nodes[-1].output
    block = _Counting(Arguments(lambda x: x.info.dtype, lambda x: False), nodes)
    block.value(output, index, width)
    return block.loads
