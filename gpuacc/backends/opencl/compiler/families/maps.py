"""Kernels that have no anchor op: each output is an expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from gpuacc.backends.opencl.compiler.codegen import Index, KernelSpec, lanes
from gpuacc.backends.opencl.compiler.codegen.arguments import Arguments
from gpuacc.backends.opencl.compiler.codegen.block import Block
from gpuacc.backends.opencl.compiler.codegen.index import variable
from gpuacc.backends.opencl.compiler.families.grid import grid_spec, vector_width
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Node, Shape, Tensor
from gpuacc.graph.sizes import same, varies
from gpuacc.layers import Reshape, Transpose
from gpuacc.layers.elementwise import Elementwise

_FEWEST_TRANSPOSED = 1024
_SHUFFLES = 4
"""Transposing a vector in registers takes about as long as this many loads."""


@dataclass(frozen=True)
class Transposing:
    """The output as [plane, row, column], where vectors are computed down the rows."""

    shape: Shape
    width: int

    @property
    def index(self) -> Index:
        planes, length, breadth = self.shape
        tiles, tail = divmod(length, self.width)
        first = variable("row", tiles) * self.width
        if tail:  # The last tile overlaps the one before it.
            first = variable("row", length - self.width + 1)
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
    if target.for_cpu and (tiling := _best_tiling(nodes, shape, target)):
        (planes, length, breadth), width = tiling.shape, tiling.width
        size, effort = (
            (planes * ceil_div(length, width), ceil_div(breadth, width)),
            min(width, breadth),
        )
        names = {"tiling": tiling}
        return grid_spec(
            "map/transposing", "transpose", size, target, names, effort=effort, widest=1
        )
    return grid_spec("map/map", "map", (output.size // columns, columns), target, {})


def _best_tiling(nodes: Sequence[Node], shape: Sequence[int], target: Target) -> Transposing | None:
    """Returns a tiling that at least halves the loads, where a transpose scatters the lanes."""
    output, width = nodes[-1].output.info, target.vector_width
    if not any(isinstance(node.layer, Transpose) for node in nodes):
        return None
    if any(node.varies for node in nodes) or output.size < _FEWEST_TRANSPOSED:
        return None
    tilings = [
        Transposing((math.prod(shape[:i]), math.prod(shape[i:j]), math.prod(shape[j:])), width)
        for i, j in combinations(range(len(shape)), 2)
        if math.prod(shape[i:j]) >= width and output.dtype.itemsize <= 4
    ]
    plain = vector_width(shape[-1], target)
    row = variable("row", output.size // shape[-1]) * shape[-1]
    first = row + variable("vector", shape[-1] // plain) * plain
    usual = count_loads(nodes, first + lanes(plain), plain)
    if usual <= _SHUFFLES and plain == width:
        return None
    costs = {each: count_loads(nodes, each.index, width) + _SHUFFLES for each in tilings}
    best = min(tilings, key=costs.__getitem__, default=None)
    return best if best and 2 * costs[best] <= usual * width / plain else None


class _Counting(Block):
    loads = 0

    def load(self, tensor: Tensor, index: Index, width: int) -> str:
        self.loads += 1 if index.is_contiguous or index.lane_stride == 0 else width
        return "0"


def count_loads(nodes: Sequence[Node], index: Index, width: int) -> int:
    """Counts the loads that one vector of the output takes."""
    output = nodes[-1].output
    block = _Counting(Arguments(lambda x: x.info.dtype, lambda x: False), nodes)
    block.value(output, index, width)
    return block.loads
