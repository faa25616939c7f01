"""Top-k and running sums: a work-item walks along a line of the axis, or a piece of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.codegen.writer import KernelSpec
from gpuacc.backends.opencl.compiler.families.elementwise import combine
from gpuacc.backends.opencl.compiler.families.grid import choose_grid
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.graph.sizes import typical
from gpuacc.layers import CumSum, GatherElements, TopK, Transpose
from gpuacc.passes.rewrite import Replacement, Rewriter

_LEAST_CHUNK = 1024
_LARGEST_HEAP = 512
"""On a GPU. For a larger k, a long row is sorted by merging."""


@dataclass(frozen=True)
class BestIndices(AnchorOp):
    """The indices of the best `k` of each chunk of the last axis, in order.

    A second input, if there is one, holds the indices that are still candidates.
    """

    owns_output = True

    k: int
    largest: bool
    chunk: int = 0
    """0 makes each row one chunk."""

    def chunks(self, inputs: Sequence[TensorInfo]) -> int:
        return inputs[-1].shape[-1] // self.chunk if self.chunk else 1

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((*inputs[0].shape[:-1], self.chunks(inputs) * self.k), "int32")

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        x, chunks = inputs[0], self.chunks(inputs)
        rows, longest = math.prod(x.shape[:-1]) * chunks, 2 * self.chunk or inputs[-1].shape[-1]
        schedule = choose_grid(rows, 1, target, effort=longest * typical(self.k).bit_length())
        names = {"rows": rows, "count": self.k, "largest": self.largest}
        names |= {"chunk": self.chunk, "chunks": chunks}
        return KernelSpec(
            "ordering/top_k", f"top_k_{c.stored(x.dtype)}", schedule, schedule.items(rows, 1), names
        )


@dataclass(frozen=True)
class MergeRuns(AnchorOp):
    """Joins each two sorted runs of indices, and keeps `kept` of them. Inputs as `BestIndices`."""

    run: int
    kept: int
    largest: bool

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        pairs, rest = divmod(inputs[-1].shape[-1], 2 * self.run)
        count = pairs * self.kept + min(rest, self.kept)
        return TensorInfo((*inputs[0].shape[:-1], count), "int32")

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        *batch, columns = self.infer(inputs).shape
        rows = math.prod(batch)
        schedule = choose_grid(rows, columns, target, effort=self.run.bit_length(), widest=1)
        names = {"rows": rows, "columns": columns, **vars(self)}
        label = f"merge_{c.stored(inputs[0].dtype)}"
        return KernelSpec("ordering/merge", label, schedule, schedule.items(rows, columns), names)


@lower.register
def _(layer: TopK, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    swap = Transpose.swapping(layer.axis, -1, x.info.rank)
    indices = graph.add(swap, _best_indices(layer, graph, graph.add(swap, x), target))
    return graph.add(GatherElements(layer.axis), x, indices), graph.cast(indices, layer.index_type)


def _best_indices(layer: TopK, graph: Rewriter, x: Tensor, target: Target) -> Tensor:
    """On a GPU, a long row goes through rounds that each give a work-item little to do."""
    k, operands = layer.k, [x]
    if target.for_cpu or x.shape[-1] < 2 * _LEAST_CHUNK:
        return graph.add(BestIndices(k, layer.largest), x)
    chunk = max(4 * k, _LEAST_CHUNK)
    if k <= _LARGEST_HEAP and 2 * chunk * int(k).bit_length() <= target.most_steps:
        while operands[-1].shape[-1] >= 2 * chunk:
            operands = [x, graph.add(BestIndices(k, layer.largest, chunk), *operands)]
        return graph.add(BestIndices(k, layer.largest), *operands)
    run = 1
    while operands[-1].shape[-1] > run:
        merge = MergeRuns(run, int(min(2 * run, k)), layer.largest)
        operands, run = [x, graph.add(merge, *operands)], merge.kept
    return operands[-1]


@dataclass(frozen=True)
class Scan(AnchorOp):
    inlines_inputs = True

    layer: CumSum

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape, c.register_dtype(inputs[0].dtype))

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (x,), axis = inputs, self.layer.axis % inputs[0].rank
        rows, length, columns = (
            math.prod(x.shape[:axis]),
            x.shape[axis],
            math.prod(x.shape[axis + 1 :]),
        )
        schedule = choose_grid(rows, columns, target, effort=length)
        names = {
            "layer": self.layer,
            "rows": rows,
            "length": length,
            "columns": columns,
            "dtype": c.register_dtype(x.dtype),
            "combine": combine,
        }
        return KernelSpec(
            "ordering/scan",
            f"scan_{c.stored(x.dtype)}",
            schedule,
            schedule.items(rows, columns),
            names,
        )


@lower.register
def _(layer: CumSum, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    return graph.cast(graph.add(Scan(layer), *inputs), inputs[0].info.dtype)
