"""Correctly rounded division and square root, for devices whose own are not.

There 41 / 41 may fall just short of 1, and a floor or a cast would make that 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit
from gpuacc.backends.opencl.compiler.lowering import Primitive
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Layer, Tensor, TensorInfo
from gpuacc.layers import Activation, ElementwiseBinary, ElementwiseUnary
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.rewrite import Rewriter
from gpuacc.quant.affine import UNBOUNDED


@dataclass(frozen=True)
class Rounded(Primitive, Elementwise):
    """Calls a function of `rounding.cl`."""

    function: str

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.output_shape(inputs))


@emit.register
def _(layer: Rounded, site: Site) -> str:
    return f"{layer.function}{site.n}({', '.join(site.operands())})"


def correctly_rounded(
    layer: Layer, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Tensor | None:
    """Replaces a layer that divides or takes a root, if the device's own are not exact."""
    x = inputs[0].info
    if target.profile.exact_division or not x.is_float or c.register_dtype(x.dtype) != np.float32:
        return None
    match layer:
        case ElementwiseBinary(operation="div" | "floor_div"):
            result = graph.cast(_quotient(graph, *inputs), x.dtype)
            if layer.operation == "floor_div":
                result = graph.add(ElementwiseUnary("floor"), result)
            if layer.clamp != UNBOUNDED:
                result = graph.add(Activation("clamp", *layer.clamp), result)
            return result
        case ElementwiseUnary(function="reciprocal"):
            return graph.cast(_quotient(graph, Tensor.of(np.float32(1)), *inputs), x.dtype)
        case ElementwiseUnary(function="sqrt") | Activation(function="sqrt"):
            return graph.cast(graph.add(Rounded("true_root"), *inputs), x.dtype)
    return None


def _quotient(graph: Rewriter, x: Tensor, y: Tensor) -> Tensor:
    if y.number is not None:
        fraction, exponent = math.frexp(divisor := float(y.number.item()))
        if abs(fraction) == 0.5 and abs(exponent) < 100:  # A power of two has an exact reciprocal.
            factor = Tensor.of(np.full(y.shape, 1 / divisor, np.float32))
            return graph.add(ElementwiseBinary("mul"), graph.cast(x, np.float32), factor)
    return graph.add(Rounded("true_quotient"), x, y)
