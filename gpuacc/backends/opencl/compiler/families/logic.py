"""Comparisons, selection and checks, as injective ops. A bool is held as an int that is 0 or 1."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit
from gpuacc.backends.opencl.compiler.lowering import lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Tensor
from gpuacc.layers import Comparison, Dequantize, LogicalBinary, Require, Select
from gpuacc.passes.rewrite import Replacement, Rewriter

_SIGNS = {
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "greater_equal": ">=",
    "less": "<",
    "less_equal": "<=",
    "and": "&",
    "or": "|",
    "xor": "^",
}


@lower.register
def _(layer: Comparison, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    if not inputs[0].info.quantization:
        return None
    return graph.add(layer, *(graph.add(Dequantize(), x) for x in inputs))


@emit.register
def _(layer: Comparison, site: Site) -> str:
    a, b = site.operands()
    # A comparison of vectors gives -1 for true.
    return f"{c.convert(f'{a} {_SIGNS[layer.operation]} {b}', 'int32', site.width)} & 1"


@emit.register
def _(layer: LogicalBinary, site: Site) -> str:
    return f" {_SIGNS[layer.operation]} ".join(site.operands())


@emit.register
def _(layer: Select, site: Site) -> str:
    condition, a, b = site.operands()
    if site.node.output.info.dtype.itemsize == 8:  # Lanes must be as wide as those they select.
        condition = c.convert(condition, "int64", site.width)
    return f"{condition} != 0 ? {a} : {b}"


@emit.register
def _(layer: Require, site: Site) -> str:
    (x, values), arguments = site.operands(), site.block.arguments
    start, stop = arguments.size(layer.start), arguments.size(layer.stop)
    outside = f"{values} < {start} || {values} >= {stop}"
    with site.block.scope(f"if (any({outside}))" if site.width > 1 else f"if ({outside})"):
        site.block.lines.append(arguments.fault(layer.message))
    return x
