"""Statistics that read their tensor once: moments for a normalization, and extremes.

A first kernel summarizes each short *piece* of pixels, and a second joins the summaries.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.gemm.gpu import GpuTiles
from gpuacc.backends.opencl.compiler.families.gemm.tiled import TiledGemm
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.families.reduction import ReduceAxes, choose_row_groups
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.graph.sizes import divides, known_factor, same, typical
from gpuacc.layers import Concat, Reshape
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.extremes import Extremes
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.passes.statistics import GroupMoments

_SHORTEST_PIECE, _LONGEST_PIECE = 16, 64
"""The rounding error of a piece's moments may grow with its length."""
_CACHED_ELEMENTS = 8192
_COLUMNS = 64
_MOST_READ_TWICE = 8192
"""The extremes of a tensor of up to this many elements take one launch, and two reads."""


@dataclass(frozen=True)
class PieceSummaries(AnchorOp):
    """Summarizes NHWC images as [image, piece, 2, channel].

    The two values are a mean and the sum of squared deviations from it, or as in `Extremes`.
    """

    inlines_inputs = True

    statistic: str
    """Either "moments" or "extremes"."""
    piece: int
    merged: int = 1
    """The neighbouring channels that share their moments: 1, or the lanes of a GPU's vector."""

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, height, width, channels = inputs[0].shape
        shape = batch, ceil_div(height * width, self.piece), 2, channels // self.merged
        return TensorInfo(shape, c.register_dtype(inputs[0].dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        y = self.infer(inputs)
        size = y.shape[0] * y.shape[1], inputs[0].shape[3]
        names = {"summary": self, "dtype": y.dtype, "larger": partial(combine, "max", y.dtype)}
        label = f"piece_{self.statistic}"
        return grid_spec("reduction/pieces", label, size, target, names, effort=self.piece)


@dataclass(frozen=True)
class JoinMoments(AnchorOp):
    """Turns the `pieces`' moments of images of `pixels` into the result of `layer`."""

    layer: GroupMoments
    pieces: PieceSummaries
    pixels: int

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, _, _, columns = inputs[0].shape
        return TensorInfo((batch, 2, 1, columns * self.pieces.merged), inputs[0].dtype)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        batch, count, _, columns = inputs[0].shape
        own = self.layer.members // self.pieces.merged
        rows = batch * (columns // own)
        schedule = choose_row_groups(rows, count * own, 1, target, passes=2)
        names = {"join": self, "rows": rows, "own": own, "dtype": inputs[0].dtype}
        items = schedule.items(rows)
        return KernelSpec("reduction/join_moments", "join_moments", schedule, items, names)


@lower.register
def _(
    layer: GroupMoments, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    (x,), width = inputs, target.vector_width
    merged = width if layer.members % width == 0 and not target.for_cpu else 1
    pieces = PieceSummaries("moments", _pixels_of_group(x) or _piece(x.info, target), merged)
    return graph.add(JoinMoments(layer, pieces, x.shape[1] * x.shape[2]), graph.add(pieces, x))


@lower.register
def _(layer: Extremes, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,), size = inputs, inputs[0].info.size
    if not divides(target.vector_width, size):  # One pass would load each element by itself.
        ends = [graph.reduce(end, graph.reshaped(x, (1, size)), [1]) for end in ("min", "max")]
        return graph.add(Concat(0), graph.math("neg", ends[0]), ends[1])
    if typical(size) <= _MOST_READ_TWICE:
        row = graph.reshaped(x, (1, size))
        return graph.add(ReduceAxes("max", (1,)), graph.add(Concat(0), graph.math("neg", row), row))
    columns = math.gcd(known_factor(size), _COLUMNS)
    image = graph.reshaped(x, (1, 1, size // columns, columns))
    pieces = graph.add(PieceSummaries("extremes", _piece(image.info, target)), image)
    return graph.add(ReduceAxes("max", (0, 1, 3)), pieces)


def _piece(x: TensorInfo, target: Target) -> int:
    """A CPU's piece stays in its cache. A GPU's leaves enough work-items to keep it busy."""
    if target.for_cpu:
        wanted = _CACHED_ELEMENTS // max(typical(x.shape[3]), 1)
    else:
        wanted = typical(x.size) // (target.vector_width * target.busy_items)
    return min(max(wanted, _SHORTEST_PIECE), _LONGEST_PIECE)


def _pixels_of_group(x: Tensor) -> int | None:
    """Returns the pixels of a work-group of the GEMM that makes `x`, or a part of them, as a piece.

    That GEMM's kernel can then summarize its result as it stores it.
    """
    node = x.producer
    while node and isinstance(node.layer, Elementwise | Reshape):
        node = next((t.producer for t in node.inputs if same(t.info.size, x.info.size)), None)
    if not (node and isinstance(node.layer, TiledGemm) and type(node.layer.schedule) is GpuTiles):
        return None
    pixels = node.layer.schedule.rows * node.layer.schedule.work_group[1]
    return min(pixels, _LONGEST_PIECE) if pixels >= _SHORTEST_PIECE else None
