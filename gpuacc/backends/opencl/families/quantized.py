"""Expressions on quantized codes. `kernels_cl/fixed_point.cl` has their arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.codegen import c
from gpuacc.backends.opencl.codegen.block import Site, emit
from gpuacc.backends.opencl.lowering import Primitive
from gpuacc.graph import Array, Quantization, Tensor, TensorInfo
from gpuacc.layers import Activation, Dequantize, ElementwiseBinary, Quantize
from gpuacc.layers.elementwise import Elementwise
from gpuacc.passes.rewrite import Rewriter
from gpuacc.quant import tables
from gpuacc.quant.affine import UNBOUNDED, Clamp, code_range
from gpuacc.quant.fixed_point import Multiplier
from gpuacc.quant.ratios import SumScaling, product_ratio


@dataclass(frozen=True)
class ToCodes(Primitive, Elementwise):
    """The base of primitives that end in codes of the same shape as their input."""

    dtype: np.dtype[np.generic]
    output: Quantization

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(inputs[0].shape, self.dtype, self.output)


@dataclass(frozen=True)
class Requantize(ToCodes):
    """Multiplies centred integers by `ratio`: one number, or one for each channel."""

    ratio: float | tuple[float, ...]
    clamp: Clamp = UNBOUNDED
    rounds_once: bool = False
    """Whether the product is rounded as a float64, instead of twice in fixed point."""
    count: int = 1
    """Also divides by this, in the manner of a mean."""


@dataclass(frozen=True)
class Lookup(ToCodes):
    """Maps 8-bit codes through a table, which starts at the lowest code."""

    table: tuple[int, ...]


def lookup(graph: Rewriter, x: Tensor, table: Array, y: TensorInfo) -> Tensor:
    if x.data is not None:
        codes = x.data.astype(np.int64) - np.iinfo(x.info.dtype).min
        return Tensor.of(table[codes].astype(y.dtype), y.codes)
    return graph.add(Lookup(y.dtype, y.codes, tuple(table.tolist())), x)


def activation(layer: Activation, graph: Rewriter, x: Tensor) -> Tensor:
    y = layer.infer([x.info])
    if layer.bounds:
        ratio = tables.clamp_ratio(x.info, y)
        return graph.add(Requantize(y.dtype, y.codes, ratio, layer.bounds), x)
    return lookup(graph, x, layer.compute([tables.every_code(x.info)], [x.info]), y)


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
    else:
        steps = f"{layer.operation}({first}, {second})"
    return to_codes(site, steps, layer.clamp)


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
    zero = site.parameter(f"input_zero_{'ab'[position]}", info.codes.arrays(info.rank)[1])
    return site.let(np.int32, f"{value} - {zero}")


def to_codes(site: Site, steps: str, clamp: Clamp = UNBOUNDED) -> str:
    """Clamps before it adds the zero point, so that the sum cannot overflow."""
    y = site.node.output.info
    zeros, (low, high) = y.codes.arrays(y.rank)[1], code_range(y, clamp)
    steps = site.let(np.int32, steps)
    lowest, highest = site.parameter("lowest", low - zeros), site.parameter("highest", high - zeros)
    return f"bound{site.n}({steps}, {lowest}, {highest}) + {site.parameter('output_zero', zeros)}"


def _rescaled(site: Site, label: str, value: str, multiplier: Multiplier) -> str:
    if multiplier.left_shift.any():
        left = site.parameter(f"{label}_left", multiplier.left_shift)
        value = f"saturating_shift{site.n}({value}, {left})"
    mantissa = site.parameter(f"{label}_mantissa", multiplier.mantissa)
    right = site.parameter(f"{label}_right", multiplier.right_shift)
    return site.let(np.int32, f"rescale{site.n}({value}, {mantissa}, {right})")


@emit.register
def _(layer: Requantize, site: Site) -> str:
    value = centred(site, 0)
    if layer.rounds_once:
        # Past 2^19 every non-zero sum saturates, and the kernel's shifts need that limit.
        fraction, exponent = np.frexp(np.minimum(layer.ratio, 2.0**19))
        mantissa = site.parameter("mantissa", fraction * 2**53, np.int64)
        shift = site.parameter("shift", np.minimum(21 - exponent, 62), np.int64)
        steps = f"rescale_as_float_would{site.n}({value}, {mantissa}, {shift})"
    else:
        multiplier = Multiplier.of(layer.ratio)
        if layer.count != 1:
            multiplier = multiplier.divided_by(layer.count)
        steps = _rescaled(site, "scale", value, multiplier)
    return to_codes(site, steps, layer.clamp)


@emit.register
def _(layer: Lookup, site: Site) -> str:
    (codes,), lowest = site.operands(), np.iinfo(site.node.infos[0].dtype).min
    table = site.block.arguments.buffer(site.table("table", np.array(layer.table, layer.dtype)))
    # The mask keeps the read inside the table, whatever the input buffer holds.
    places = site.let(np.int32, f"({codes} + {-lowest}) & 255")
    entries = (f"{table}[{c.lane(places, lane, site.width)}]" for lane in range(site.width))
    return f"(int{site.n})({', '.join(entries)})"


@emit.register
def _(layer: Quantize, site: Site) -> str:
    (x,), y = site.node.infos, site.node.output.info
    if x.quantization:
        multiplier = Multiplier.of(x.codes.scale / y.codes.scale)
        return to_codes(site, _rescaled(site, "scale", centred(site, 0), multiplier))
    site.block.allows_contraction = False
    scales = y.codes.arrays(y.rank)[0]
    scale = site.parameter("scale", scales, np.float32)
    reciprocal = site.parameter("reciprocal", 1 / scales, np.float32)
    steps = f"exact_steps{site.n}({site.operands()[0]}, {scale}, {reciprocal})"
    rounding = "round" if layer.ties == "away" else "rint"
    return to_codes(site, f"convert_int{site.n}_sat({rounding}({steps}))")


@emit.register
def _(layer: Dequantize, site: Site) -> str:
    (x,) = site.node.infos
    site.block.allows_contraction = False
    scale = site.parameter("scale", x.codes.arrays(x.rank)[0], np.float32)
    return f"{c.convert(centred(site, 0), np.float32, site.width)} * {scale}"
