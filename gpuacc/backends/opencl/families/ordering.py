"""Top-k and running sums: a work-item walks along each line of the axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.writer import KernelSpec
from gpuacc.backends.opencl.families.elementwise import combine
from gpuacc.backends.opencl.families.grid import choose_grid
from gpuacc.backends.opencl.lowering import AnchorOp, lower
from gpuacc.backends.opencl.target import Target
from gpuacc.graph import Tensor, TensorInfo
from gpuacc.layers import CumSum, GatherElements, TopK, Transpose
from gpuacc.passes.decompose import cast
from gpuacc.passes.rewrite import Replacement, Rewriter


@dataclass(frozen=True)
class BestIndices(AnchorOp):
    """The indices of the best `k` along the last axis, in order."""

    owns_output = True

    k: int
    largest: bool

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((*inputs[0].shape[:-1], self.k), "int32")

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (x,) = inputs
        rows = math.prod(x.shape[:-1])
        schedule = choose_grid(rows, 1, target, effort=x.shape[-1] * self.k.bit_length())
        names = {"rows": rows, "count": self.k, "largest": self.largest}
        return KernelSpec(
            "ordering/top_k", f"top_k_{c.stored(x.dtype)}", schedule, schedule.items(rows, 1), names
        )


@lower.register
def _(layer: TopK, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    swap = Transpose.swapping(layer.axis, -1, x.info.rank)
    indices = graph.add(swap, graph.add(BestIndices(layer.k, layer.largest), graph.add(swap, x)))
    return graph.add(GatherElements(layer.axis), x, indices), cast(graph, indices, layer.index_type)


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
    return cast(graph, graph.add(Scan(layer), *inputs), inputs[0].info.dtype)
