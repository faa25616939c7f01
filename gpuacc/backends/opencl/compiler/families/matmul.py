"""GEMMs of two tensors that both arrive at run time. Transposes around them become strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.codegen.index import broadcast_strides, strides_of
from gpuacc.backends.opencl.compiler.families.gemm import int8
from gpuacc.backends.opencl.compiler.families.gemm.cpu import LONGEST_ON_STACK
from gpuacc.backends.opencl.compiler.families.gemm.tiled import POINTWISE, tiled
from gpuacc.backends.opencl.compiler.families.grid import choose_grid
from gpuacc.backends.opencl.compiler.families.quantized import Requantize
from gpuacc.backends.opencl.compiler.families.weighted import centring, exact_sums, zero_point
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Shape, Tensor, TensorInfo, rules
from gpuacc.graph.sizes import at_most, divides, is_zero, same, same_shape, typical, varies
from gpuacc.layers import BatchMatMul, Transpose
from gpuacc.passes.rewrite import Replacement, Rewriter

_FEWEST_ROWS_TO_TRANSPOSE = 16
_WIDE_TILE_REGISTERS = 96


@dataclass(frozen=True)
class StridedGemm(AnchorOp):
    """[..., M, K] times [..., K, N]. Strides are 0 along broadcast axes."""

    shape: Shape
    k: int
    first_strides: Shape
    second_strides: Shape
    order: Shape
    """The result is stored transposed by this. The columns stay last."""

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        shape = (self.shape[axis] for axis in self.order)
        return TensorInfo(shape, c.register_dtype(inputs[0].dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        *batch, rows, columns = self.shape
        y = self.infer(inputs)
        usual = [*map(typical, self.shape)]
        height, vectors, width = _tile(usual[-2], usual[-1], math.prod(usual), target)
        tiles = math.prod(batch) * ceil_div(rows, height) * ceil_div(columns, vectors * width)
        depth = 4 if not target.for_cpu and divides(4, self.k) else 1
        dot = _dot(inputs, self.k, target) if depth == 4 else ""
        schedule = choose_grid(tiles, 1, target, self.k * height, ways=(dot and f"dot_{dot}", ""))
        sign_shift = None
        if schedule.path:
            is_signed = int8.takes_signed_input(dot, target.profile)
            sign_shift = int8.SignShift.of(inputs[0], inputs[1], is_signed)
        stored = strides_of(y.shape)
        names = {
            "p": self,
            "height": height,
            "spans": _spans(columns, vectors, width),
            "batches": math.prod(batch),
            "tiles": tiles,
            "depth": depth,
            "dot_function": sign_shift and int8.dot_function(dot, sign_shift.signed_input),
            "sign_shift": sign_shift,
            "dtype": y.dtype,
            "output_strides": [stored[self.order.index(axis)] for axis in range(y.rank)],
            "zeros": [*map(centring, inputs)],
        }
        label = f"matmul_{c.stored(inputs[0].dtype)}_{height}x{vectors * width}"
        return KernelSpec("gemm/strided", label, schedule, schedule.items(tiles, 1), names)


def _tile(rows: int, columns: int, outputs: int, target: Target) -> tuple[int, int, int]:
    """Returns the rows of a work-item's tile, its vectors and their width."""
    width = c.widest(min(columns, target.vector_width))
    if target.for_cpu:
        tallest, most_vectors = 8 if target.vector_width == 16 else 4, 2
    else:
        share = outputs // target.busy_items
        has_room = target.architecture.item_registers >= _WIDE_TILE_REGISTERS
        tallest, most_vectors = 4 if share >= 16 else 2, 2 if share >= 32 and has_room else 1
    height = next(h for h in (8, 4, 2, 1) if h <= min(rows, tallest))
    return height, most_vectors if columns >= 2 * width else 1, width


def _dot(inputs: Sequence[TensorInfo], k: int, target: Target) -> str:
    """Returns the dot instruction that multiplies the operands four at a time, if any does."""
    are_bytes = all(x.type_name in rules.QUANTIZED_8 for x in inputs)
    if not are_bytes or k > int8.LONGEST_SUM or target.architecture.dots == "none":
        return ""
    return next(iter(int8.offered_dots(target.profile)), "")


def _spans(columns: int, vectors: int, width: int) -> list[tuple[int, int]]:
    """Returns the tile's (vectors, lanes), and then narrower ones for rows with fewer columns."""
    spans = list(dict.fromkeys([(vectors, width), (1, min(width, 8)), (1, 1)]))
    fits = (n for n, span in enumerate(spans, 1) if at_most(math.prod(span), columns))
    return spans[: next(fits, None)]


@lower.register
def _(layer: BatchMatMul, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    y = layer.infer([tensor.info for tensor in inputs])
    a, b = (
        graph.add(Transpose.swapping(-1, -2, x.info.rank), x) if is_transposed else x
        for x, is_transposed in zip(inputs, (layer.transpose_a, layer.transpose_b), strict=True)
    )
    k = a.shape[-1]
    if is_zero(k):
        return Tensor(y, np.full(y.shape, zero_point(y)))

    def product(a: Tensor, b: Tensor) -> Tensor:
        a, first = _beneath_transposes(a, y.shape[:-2], needs_rows=False)
        # Transposing the second operand lets a CPU read wide vectors, and a GPU's neighbouring
        # work-items read neighbouring addresses. A GPU gains only if many rows read it.
        needs_rows = target.for_cpu or typical(y.shape[-2]) >= _FEWEST_ROWS_TO_TRANSPOSE
        b, second = _beneath_transposes(b, y.shape[:-2], needs_rows)
        return graph.add(StridedGemm(y.shape, k, first, second, tuple(range(y.rank))), a, b)

    if target.for_cpu and (dots := _as_dot_products(graph, a, b)):
        return dots
    sums = _as_groups(graph, a, b, target) or exact_sums(graph, a, b, (-2,), product)
    if not y.quantization:
        return graph.cast(sums, y.dtype)
    ratio, rounding = layer.scaling([tensor.info for tensor in inputs])
    return graph.add(Requantize(y.dtype, y.qparams, ratio, rounding=rounding), sums)


def _as_groups(graph: Rewriter, a: Tensor, b: Tensor, target: Target) -> Tensor | None:
    """A CPU's dot instructions need packed words, so each run packs `b` as if it were weights."""
    (*batch, m, k), n = a.shape, b.shape[-1]
    are_bytes = all(
        x.info.type_name in rules.QUANTIZED_8 and not x.info.is_per_axis for x in (a, b)
    )
    if not (target.for_cpu and are_bytes and same_shape(batch, b.shape[:-2])) or varies(*batch, k):
        return None
    if typical(m) < _FEWEST_ROWS_TO_TRANSPOSE or k > LONGEST_ON_STACK:
        return None
    groups = math.prod(batch)
    rows = graph.moved(graph.reshaped(a, (groups, m, k)), 0, 1)
    pixels = graph.reshaped(rows, (1, 1, m, groups * k))
    filters = graph.reshaped(graph.moved(b, -1, -2), (groups * n, k))
    sums = tiled(graph, pixels, filters, POINTWISE, groups, target)
    return graph.reshaped(graph.moved(graph.reshaped(sums, (m, groups, n)), 1, 0), (*batch, m, n))


def _as_dot_products(graph: Rewriter, a: Tensor, b: Tensor) -> Tensor | None:
    """Multiplies one row by a transposed matrix, such as a query by keys, with no transpose."""
    transpose, last = b.producer, b.info.rank - 1
    if not (
        transpose
        and isinstance(transpose.layer, Transpose)
        and transpose.layer.order[-2:-1] == (last,)
    ):
        return None
    if a.info.dtype != np.float32 or not same(a.shape[-2], 1) or not at_most(16, a.shape[-1]):
        return None
    *batch, depth, columns = transpose.layer.order
    keys = graph.transposed(transpose.inputs[0], (*batch, columns, depth))
    return graph.expanded(graph.reduce("sum", graph.math("mul", a, keys), [-1]), -2)


def _beneath_transposes(x: Tensor, batch: Shape, needs_rows: bool) -> tuple[Tensor, Shape]:
    """Returns the tensor to read for `x`, and the strides of the axes of `x` in it."""
    shape, order, source = x.shape, tuple(range(x.info.rank)), x
    found = (x, strides_of(shape))
    while source.producer and isinstance(layer := source.producer.layer, Transpose):
        order, (source,) = tuple(layer.order[axis] for axis in order), source.producer.inputs
        strides = tuple(strides_of(source.shape)[axis] for axis in order)
        if not needs_rows or same(strides[-1], 1):
            found = (source, strides)
    return found[0], broadcast_strides(shape, found[1], (*batch, *shape[-2:]))


def stored_transposed(graph: Rewriter, layer: Transpose, x: Tensor) -> Tensor | None:
    """If a GEMM makes `x`, returns one that stores its result transposed, where that is free."""
    source = graph.sole_producer(x)
    if not (source and isinstance(gemm := source.layer, StridedGemm)):
        return None
    if layer.order[-1] != x.info.rank - 1:
        return None
    graph.absorb(source)
    order = tuple(gemm.order[axis] for axis in layer.order)
    return graph.add(replace(gemm, order=order), *source.inputs)
