"""Injective ops on quantized values. `kernels_cl/fixed_point.cl` has their arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.block import Site, emit
from gpuacc.backends.opencl.lowering import Primitive
from gpuacc.graph import Array, Layer, Node, Quantization, Tensor, TensorInfo
from gpuacc.graph.evaluate import static_value
from gpuacc.layers import Activation, Dequantize, ElementwiseBinary, Prelu, Quantize
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.rewrite import Rewriter
from gpuacc.quant import tables
from gpuacc.quant.affine import UNBOUNDED, Clamp, quantized_range
from gpuacc.quant.fixed_point import INT32_MAX, INT32_MIN, Multiplier, Rounding
from gpuacc.quant.ratios import SumScaling, product_ratio, quotient_ratio, scale_ratio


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
    """Also divides by this, in the manner of a mean."""


@dataclass(frozen=True)
class Lookup(ToQuantized):
    """Maps 8-bit or 16-bit values through a table, which starts at the lowest value."""

    table: bytes


@dataclass(frozen=True)
class HighByte(ToQuantized):
    """The upper half of int16 values."""

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return arrays[0] >> 8


def lookup(graph: Rewriter, x: Tensor, table: Array, y: TensorInfo) -> Tensor:
    if x.data is not None:
        quants = x.data.astype(np.int64) - np.iinfo(x.info.dtype).min
        return Tensor.of(table[quants].astype(y.dtype), y.qparams)
    return graph.add(Lookup(y.dtype, y.qparams, table.astype(y.dtype).tobytes()), x)


def activation(layer: Activation, graph: Rewriter, x: Tensor) -> Tensor:
    y = layer.infer([x.info])
    if layer.bounds:
        ratio = scale_ratio(x.info, y)
        return graph.add(Requantize(y.dtype, y.qparams, ratio, layer.bounds), x)
    return tabulated(layer, graph, x)


def tabulated(layer: Layer, graph: Rewriter, x: Tensor) -> Tensor:
    """A layer that maps each quantized value on its own, as a table of all its results."""
    quants = Tensor.of(tables.every_value(x.info), x.info.qparams)
    table = static_value(Node(layer, (quants,), layer.kind, ()).output)
    return lookup(graph, x, table, *layer.outputs([x.info]))


def arithmetic(layer: ElementwiseBinary, site: Site) -> str:
    (a, b), y = site.node.infos, site.node.output.info
    first, second = (centred(site, position) for position in (0, 1))
    if layer.operation in ("add", "sub"):
        scaling = SumScaling.of(a, b, y)
        raised = 1 << scaling.headroom
        first = _rescaled(site, "first", f"{first} * {raised}", scaling.first)
        second = _rescaled(site, "second", f"{second} * {raised}", scaling.second)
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
    """An input less its zero point, if it has one."""
    info, value = site.node.infos[position], site.operands()[position]
    value = (
        value
        if c.register_dtype(info.dtype) == np.int32
        else c.convert(value, np.int32, site.width)
    )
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
    values = np.frombuffer(layer.table, layer.dtype)
    table = site.block.arguments.buffer(site.table("table", values))
    # The mask keeps the read inside the table, whatever the input buffer holds.
    places = site.let(np.int32, f"({quants} + {-lowest}) & {values.size - 1}")
    entries = (f"{table}[{c.lane(places, lane, site.width)}]" for lane in range(site.width))
    return f"(int{site.n})({', '.join(entries)})"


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


@emit.register
def _(layer: Quantize, site: Site) -> str:
    (x,), y = site.node.infos, site.node.output.info
    if x.quantization:
        multiplier = Multiplier.of(x.qparams.scale / y.qparams.scale)
        return to_quantized(site, _rescaled(site, "scale", centred(site, 0), multiplier))
    site.block.allows_contraction = False
    scales = y.qparams.arrays(y.rank)[0]
    (steps,) = site.operands()
    if np.any(scales != 1) or y.dtype.itemsize > 2:
        scale = site.parameter("scale", scales, np.float32)
        reciprocal = site.parameter("reciprocal", 1 / scales, np.float32)
        steps = f"exact_steps{site.n}({steps}, {scale}, {reciprocal})"
    whole = f"round({steps})" if layer.ties == "away" else f"nearest_whole{site.n}({steps})"
    if y.dtype.itemsize > 2:
        return to_quantized(site, f"convert_int{site.n}_sat({whole})")
    zeros, limits = y.qparams.arrays(y.rank)[1].astype(np.int32), quantized_range(y, UNBOUNDED)
    low = site.parameter("lowest", limits[0] - zeros, np.float32)
    high = site.parameter("highest", limits[1] - zeros, np.float32)
    return f"whole_within{site.n}({whole}, {low}, {high}) + {site.parameter('output_zero', zeros)}"


@emit.register
def _(layer: Dequantize, site: Site) -> str:
    (x,) = site.node.infos
    site.block.allows_contraction = False
    scale = site.parameter("scale", x.qparams.arrays(x.rank)[0], np.float32)
    return f"{c.convert(centred(site, 0), np.float32, site.width)} * {scale}"
