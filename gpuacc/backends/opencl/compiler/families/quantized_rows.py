"""Quantized softmax, log softmax and L2 normalization. `quant/` has the same in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.reduction import RowSoftmax, choose_row_groups
from gpuacc.backends.opencl.compiler.families.weighted import zero_point
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Array, Tensor, TensorInfo
from gpuacc.layers import L2Normalization, LogSoftmax, Softmax, Transpose
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant import softmax
from gpuacc.quant.affine import quantized_range


@dataclass(frozen=True)
class Formula:
    """OpenCL C for the three phases of the template. `{distance}` is a place in a table."""

    name: str
    term: str
    """What an `element` adds to the row's `total`."""
    shared: tuple[str, ...]
    """Statements that run once the total is known."""
    steps: str
    """An element's result, less its zero point."""
    tables: dict[str, Array] = field(default_factory=dict)


def _softmax(layer: Softmax, x: TensorInfo, y: TensorInfo) -> Formula:
    scale = layer.beta * x.qparams.scale
    if x.dtype == np.int16:
        tables = {
            "exponentials": softmax.exponentials_16(scale).astype(np.int16),
            "reciprocals": softmax.reciprocals_16().astype(np.int16),
        }
        shared = (
            "const int bits = 64 - clz(total)",
            "const int fraction = (((total << 18) >> bits) + 1) >> 1",
            "const int share = reciprocals[clamp(fraction - 65536, 0, 65535)]",
        )
        steps = "narrowing_shift(share * exponentials[{distance}], bits - 1)"
        return Formula("softmax", "exponentials[{distance}]", shared, steps, tables)
    tables = {"exponentials": softmax.exponentials(scale).astype(np.int32)}
    term = f"rounding_shift(exponentials[{{distance}}], {softmax.SUM_HEADROOM})"
    if isinstance(layer, LogSoftmax):
        tables["exponents"] = softmax.exponents(scale).astype(np.int32)
        logarithm = "const int logarithm = fixed_logarithm(convert_int_sat(total))"
        difference = "sub_sat(exponents[{distance}], logarithm)"
        steps = f"rounding_shift({difference}, {softmax.LOG_STEP_BITS})"
        return Formula("log_softmax", term, (logarithm,), steps, tables)
    reciprocal = (
        "const int bits = 64 - clz(total)",
        "const int normalized = bits > 31 ? total >> (bits - 31) : total << (31 - bits)",
        "const int share = half_reciprocal(normalized)",
    )
    shift = softmax.SUM_HEADROOM - 1 - 8 * y.dtype.itemsize
    steps = f"narrowing_shift(high_multiply(share, exponentials[{{distance}}]), bits + {shift})"
    return Formula("softmax", term, reciprocal, steps, tables)


def _l2_normalization(x: TensorInfo) -> Formula:
    left = "max(7 - shift, 0)" if x.dtype.kind == "i" else "7"
    shared = (
        "const int squares = convert_int_sat(total)",
        "const int mantissa = inverse_root(squares), shift = inverse_root_shift(squares)",
        f"const int left = {left}, right = left - 7 + shift",
    )
    steps = "rescale((element - zero) * (1 << left), mantissa, right)"
    return Formula("l2_normalization", "(element - zero) * (element - zero)", shared, steps)


@dataclass(frozen=True)
class QuantizedRow(AnchorOp):
    """Computes a quantized softmax or L2 normalization along the last axis."""

    inlines_inputs = True

    layer: Softmax | L2Normalization

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return self.layer.infer(inputs)

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        (x,), y, layer = inputs, self.infer(inputs), self.layer
        formula = _softmax(layer, x, y) if isinstance(layer, Softmax) else _l2_normalization(x)
        rows, length = math.prod(x.shape[:-1]), x.shape[-1]
        schedule = choose_row_groups(rows, length, 1, target)
        names = {
            "rows": rows,
            "length": length,
            "formula": formula,
            "zero": zero_point(x),
            "output": (y.qparams.zero_point, *quantized_range(y)),
        }
        label = f"{formula.name}_{c.stored(x.dtype)}"
        return KernelSpec("reduction/quantized", label, schedule, schedule.items(rows), names)


@lower.register
def _(layer: RowSoftmax, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    return graph.add(QuantizedRow(layer.softmax), *inputs) if inputs[0].info.quantization else None


@lower.register
def _(
    layer: L2Normalization, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    """Only quantized values get here; on floats it is broken up."""
    (x,) = inputs
    swap = Transpose.swapping(layer.axis, -1, x.info.rank)
    return graph.add(swap, graph.add(QuantizedRow(replace(layer, axis=-1)), graph.add(swap, x)))
