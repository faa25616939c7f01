"""Top-k and running sums: a work-item walks along a line of the axis, or a piece of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.graph.sizes import typical
from gpuacc.layers import CumSum, GatherElements, TopK, Transpose
from gpuacc.passes.rewrite import Replacement, Rewriter

_LEAST_CHUNK = 1024
_LARGEST_HEAP = 512
"""For a larger k, a GPU sorts a long row by merging."""


@dataclass(frozen=True)
class BestIndices(AnchorOp):
    """Gives the indices of the best `k` of each chunk of the last axis, in order.

    A second input, if there is one, holds the indices that are still candidates.
    """

    owns_output = True

    k: int
    largest: bool
    chunk: int = 0
    """The length of a chunk, or 0 if each row is one chunk."""

    def chunks(self, inputs: Sequence[TensorInfo]) -> int:
        return inputs[-1].shape[-1] // self.chunk if self.chunk else 1

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((*inputs[0].shape[:-1], self.chunks(inputs) * self.k), "int32")

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        x, chunks = inputs[0], self.chunks(inputs)
        rows, longest = math.prod(x.shape[:-1]) * chunks, 2 * self.chunk or inputs[-1].shape[-1]
        names = {"count": self.k, "largest": self.largest, "chunk": self.chunk, "chunks": chunks}
        label, effort = f"top_k_{c.stored(x.dtype)}", longest * typical(self.k).bit_length()
        return grid_spec("ordering/top_k", label, (rows, 1), target, names, effort=effort)


@dataclass(frozen=True)
class MergeRuns(AnchorOp):
    """Merges pairs of sorted runs of indices, and keeps `kept` of each. Inputs as `BestIndices`."""

    run: int
    kept: int
    largest: bool

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        pairs, rest = divmod(inputs[-1].shape[-1], 2 * self.run)
        count = pairs * self.kept + min(rest, self.kept)
        return TensorInfo((*inputs[0].shape[:-1], count), "int32")

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        *batch, columns = self.infer(inputs).shape
        size, effort = (math.prod(batch), columns), self.run.bit_length()
        label = f"merge_{c.stored(inputs[0].dtype)}"
        return grid_spec("ordering/merge", label, size, target, vars(self), effort=effort, widest=1)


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
        size, length = (math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])), x.shape[axis]
        names = {"layer": self.layer, "length": length, "dtype": c.register_dtype(x.dtype)}
        label = f"scan_{c.stored(x.dtype)}"
        return grid_spec("ordering/scan", label, size, target, names, effort=length)


@lower.register
def _(layer: CumSum, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    return graph.cast(graph.add(Scan(layer), *inputs), inputs[0].info.dtype)
