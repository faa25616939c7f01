"""Injective ops on quantized values. `kernels_cl/fixed_point.cl` has their arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit
from gpuacc.backends.opencl.compiler.lowering import Primitive, lower
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.graph import Array, Layer, Node, Quantization, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import (
    Activation,
    Cast,
    Dequantize,
    ElementwiseBinary,
    Prelu,
    Quantize,
    Reshape,
    Select,
)
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.quantized import Lookup
from gpuacc.passes.rewrite import Replacement, Rewriter
from gpuacc.quant import tables
from gpuacc.quant.affine import UNBOUNDED, Clamp, quantized_range
from gpuacc.quant.fixed_point import INT32_MAX, INT32_MIN, Multiplier, Rounding
from gpuacc.quant.ratios import SumScaling, product_ratio, quotient_ratio, scale_ratio

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ToQuantized(Primitive, Elementwise):
    """The base of primitives that end in quantized values of the same shape as their input."""

    dtype: np.dtype[np.generic]
    output: Quantization

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape, self.dtype, self.output)


@dataclass(frozen=True)
class Requantize(ToQuantized):
    """Multiplies centred integers by `ratio`: one number, or one for each channel."""

    ratio: float | tuple[float, ...]
    clamp: Clamp = UNBOUNDED
    rounding: Rounding = "twice"
    count: int = 1
    """The result is also divided by this count, as a mean is."""


@dataclass(frozen=True)
class HighByte(ToQuantized):
    """Gives the upper byte of int16 values."""

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0] >> 8


def lookup(graph: Rewriter, x: Tensor, table: Array, y: TensorInfo) -> Tensor:
    return graph.add(Lookup(y.dtype, y.qparams, table.astype(y.dtype).tobytes()), x)


def activation(layer: Activation, graph: Rewriter, x: Tensor) -> Tensor:
    y = layer.infer([x.info])
    if layer.bounds:
        ratio = scale_ratio(x.info, y)
        return graph.add(Requantize(y.dtype, y.qparams, ratio, layer.bounds), x)
    return tabulated(layer, graph, x)


def tabulated(layer: Layer, graph: Rewriter, x: Tensor) -> Tensor:
    """Replaces a layer that maps each quantized value on its own by a table of all its results."""
    quants = Tensor.of(tables.every_value(x.info), x.info.qparams)
    table = static_value(Node(layer, (quants,), layer.kind, ()).output)
    return lookup(graph, x, table, *layer.outputs([x.info]))


def arithmetic(layer: ElementwiseBinary, site: Site) -> str:
    (a, b), y = site.node.infos, site.node.output.info
    first, second = (centred(site, position) for position in (0, 1))
    if layer.operation in ("add", "sub"):
        scaling = SumScaling.of(a, b, y)
        raised = 1 << scaling.headroom

        def term(label: str, value: str, by: Multiplier) -> str:
            """The operand with the larger scale is only halved, which is exact."""
            if by.mantissa == 2**30 and by.exponent == 0:
                return f"{value} * {raised // 2}"
            return _rescaled(site, label, f"{value} * {raised}", by)

        first, second = term("first", first, scaling.first), term("second", second, scaling.second)
        sign = "+" if layer.operation == "add" else "-"
        steps = _rescaled(site, "sum", f"{first} {sign} {second}", scaling.result)
    elif layer.operation == "mul":
        multiplier = Multiplier.of(product_ratio(a, b, y))
        steps = _rescaled(site, "product", f"{first} * {second}", multiplier)
    elif layer.operation == "div":
        multiplier = Multiplier.of(quotient_ratio(a, b, y))
        mantissa = site.parameter("mantissa", multiplier.mantissa)
        exponent = site.parameter("exponent", multiplier.exponent)
        steps = f"fixed_quotient{site.n}({first}, {second}, {mantissa}, {exponent})"
    else:
        steps = f"{layer.operation}({first}, {second})"
    return to_quantized(site, steps, layer.clamp)


def centred(site: Site, position: int) -> str:
    """Returns C for an input less its zero point, if it has one."""
    info, value = site.node.infos[position], site.operands()[position]
    if c.register_dtype(info.dtype) != np.int32:
        value = c.convert(value, np.int32, site.width)
    if not info.quantization:
        return value
    zero = site.parameter(f"input_zero_{'ab'[position]}", info.qparams.arrays(info.rank)[1])
    return site.let(np.int32, f"{value} - {zero}")


def to_quantized(site: Site, steps: str, clamp: Clamp = UNBOUNDED) -> str:
    """Clamps before it adds the zero point, so that the sum cannot overflow."""
    y = site.node.output.info
    zeros, (low, high) = y.qparams.arrays(y.rank)[1].astype(np.int64), quantized_range(y, clamp)
    steps = site.let(np.int32, steps)
    lowest = site.parameter("lowest", np.maximum(low - zeros, INT32_MIN))
    highest = site.parameter("highest", np.minimum(high - zeros, INT32_MAX))
    return f"bound{site.n}({steps}, {lowest}, {highest}) + {site.parameter('output_zero', zeros)}"


def _rescaled(
    site: Site, label: str, value: str, multiplier: Multiplier, rectified: bool = False
) -> str:
    """`rectified` says that a clamp follows, which leaves nothing below zero."""
    if multiplier.left_shift.any():
        left = site.parameter(f"{label}_left", multiplier.left_shift)
        value = f"saturating_shift{site.n}({value}, {left})"
    mantissa = site.parameter(f"{label}_mantissa", multiplier.mantissa)
    right = site.parameter(f"{label}_right", multiplier.right_shift)
    function = "rescale_rectified" if rectified and multiplier.right_shift.min() >= 2 else "rescale"
    return site.let(np.int32, f"{function}{site.n}({value}, {mantissa}, {right})")


@emit.register
def _(layer: Requantize, site: Site) -> str:
    is_long, multiplier = site.node.infos[0].dtype == np.int64, Multiplier.of(layer.ratio)
    value = site.operands()[0] if is_long else centred(site, 0)
    if layer.rounding == "float64":
        # Past 2^19 every non-zero sum saturates, and the kernel's shifts need that limit.
        fraction, exponent = np.frexp(np.minimum(layer.ratio, 2.0**19))
        mantissa = site.parameter("mantissa", fraction * 2**53, np.int64)
        shift = site.parameter("shift", np.minimum(21 - exponent, 84 if is_long else 62), np.int64)
        function = "rescale_long_as_float_would" if is_long else "rescale_as_float_would"
        steps = f"{function}{site.n}({value}, {mantissa}, {shift})"
    elif layer.rounding == "short":
        mantissa = site.parameter("mantissa", multiplier.short_mantissa, np.int64)
        shift = site.parameter("shift", multiplier.short_shift, np.int64)
        value = c.convert(value, np.int64, site.width)
        steps = f"rescale_short{site.n}({value}, {mantissa}, {shift})"
    else:
        value = f"convert_int{site.n}_sat({value})" if is_long else value
        if layer.count != 1:
            multiplier = multiplier.divided_by(layer.count)
        y = site.node.output.info
        rectified = quantized_range(y, layer.clamp)[0] >= max(y.qparams.zero_points)
        steps = _rescaled(site, "scale", value, multiplier, rectified)
    return to_quantized(site, steps, layer.clamp)


@emit.register
def _(layer: Lookup, site: Site) -> str:
    (quants,), lowest = site.operands(), np.iinfo(site.node.infos[0].dtype).min
    entries = np.roll(np.frombuffer(layer.table, layer.dtype), lowest)  # By the value's low bits.
    are_packed = entries.nbytes == 256
    # Entries 64 apart share a word, so that four of a CPU's registers hold them all.
    values = entries.reshape(4, 64).T.copy().view(np.int32).ravel() if are_packed else entries
    table = site.block.arguments.buffer(site.table("table", values))
    if are_packed and site.width == 16:
        found = f"table_words({table}, {quants})"
    else:
        # The mask keeps the read inside the table, whatever the input buffer holds.
        places = site.let(np.int32, f"{quants} & {values.size - 1}")
        lanes = (f"{table}[{c.lane(places, lane, site.width)}]" for lane in range(site.width))
        found = f"(int{site.n})({', '.join(lanes)})"
    if not are_packed:
        return found
    byte = f"{found} >> ({quants} >> 3 & 24)"
    return f"{byte} & 255" if layer.dtype == np.uint8 else f"{byte} << 24 >> 24"


@emit.register
def _(layer: HighByte, site: Site) -> str:
    return f"{site.operands()[0]} >> 8"


@emit.register
def _(layer: Prelu, site: Site) -> str:
    """Only quantized values get here; on plain numbers it is broken up."""
    x, slopes = (centred(site, position) for position in (0, 1))
    kept, sloped = layer.multipliers(site.node.infos)
    below = _rescaled(site, "sloped", f"{x} * {slopes}", sloped)
    return to_quantized(site, f"{x} < 0 ? {below} : {_rescaled(site, 'kept', x, kept)}")


@lower.register
def _(layer: Quantize, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    """A device without `fma` has no quick exact quotient, so it divides before it quantizes."""
    (x,), y = inputs, layer.infer([inputs[0].info])
    scales = y.qparams.arrays(y.rank)[0]
    if target.architecture.has_fma or x.info.quantization or np.all(scales == 1):
        return None
    steps = graph.math("div", graph.cast(x, np.float32), scales)
    whole = Quantization(np.ones_like(scales), y.qparams.zero_points, y.qparams.axis)
    return graph.relabelled(graph.add(replace(layer, output=whole), steps), y.qparams)


@emit.register
def _(layer: Quantize, site: Site) -> str:
    (x,), y = site.node.infos, site.node.output.info
    if x.quantization:
        multiplier = Multiplier.of(x.qparams.scale / y.qparams.scale)
        return to_quantized(site, _rescaled(site, "scale", centred(site, 0), multiplier))
    site.block.allows_contraction = False
    (real,), (scales, zeros) = site.operands(), y.qparams.arrays(y.rank)
    if not _largest(site.node.inputs[0]) < _FLOAT32_MAX:
        real = site.let(np.float32, f"{real} == {real} ? {real} : {site.constant(0, np.float32)}")
    if not 2**-60 < scales.min() <= scales.max() < 2**60:  # So that nothing below leaves the range.
        factors = np.ldexp(np.float32(1), np.clip(-np.frexp(scales)[1], -100, 100))
        real = f"{real} * {site.parameter('factor', factors, np.float32)}"
        scales = scales * factors
    # Clamped first, no quotient overflows.
    low, high = (
        site.parameter(label, (limit - zeros) * scales, np.float32)
        for label, limit in zip(("lowest", "highest"), quantized_range(y), strict=True)
    )
    steps = site.let(np.float32, f"number_within{site.n}({real}, {low}, {high})")
    if np.any(scales != 1):
        scale = site.parameter("scale", scales, np.float32)
        reciprocal = site.parameter("reciprocal", 1 / scales, np.float32)
        steps = f"exact_steps{site.n}({steps}, {scale}, {reciprocal})"
    return f"whole_{layer.ties}{site.n}({steps}) + {site.parameter('output_zero', zeros)}"


def _largest(x: Tensor, depth: int = 8) -> float:
    """Returns a bound on a tensor's magnitude, which is finite only if it holds no NaN."""
    if x.info.dtype.kind in "iu":
        return 2.0 ** (8 * x.info.dtype.itemsize)
    if x.is_constant:
        return float(np.abs(np.asarray(x.data)).max(initial=0))
    if not (depth and x.producer and x.info.dtype == np.float32):
        return math.inf
    layer, inputs = x.producer.layer, x.producer.inputs
    operands = (_largest(each, depth - 1) for each in inputs)
    match layer:
        case Dequantize():
            size = 2 * next(operands) * max(inputs[0].info.qparams.scales)
        case ElementwiseBinary(operation="mul"):
            size = math.prod(operands)
        case ElementwiseBinary(operation="add" | "sub") | Cast() | Reshape() | Select():
            size = sum(_largest(each, depth - 1) for each in inputs if each.info.dtype != bool)
        case Activation(function="clamp"):
            size = next(operands)
        case _:
            size = math.inf
    return size if size < _FLOAT32_MAX else math.inf


@emit.register
def _(layer: Dequantize, site: Site) -> str:
    (x,) = site.node.infos
    site.block.allows_contraction = False
    scale = site.parameter("scale", x.qparams.arrays(x.rank)[0], np.float32)
    return f"{c.convert(centred(site, 0), np.float32, site.width)} * {scale}"
