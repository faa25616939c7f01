"""Functions of one quantized value. Kernels look their results up in a table."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpuacc.graph import Array, TensorInfo
from gpuacc.quant import interpolated
from gpuacc.quant.affine import Clamp, centred, dequantize, to_quantized
from gpuacc.quant.fixed_point import INT16_RANGE, Multiplier, round_away, rounding_shift
from gpuacc.quant.newton import inverse_root
from gpuacc.quant.ratios import scale_ratio

_INTERPOLATED = ("exp", "gelu", "gelu_tanh", "log", "rsqrt")
_SQUASHING = {"sigmoid": interpolated.sigmoid, "tanh": interpolated.tanh}


def every_value(info: TensorInfo) -> Array:
    limits = np.iinfo(info.dtype)
    return np.arange(limits.min, limits.max + 1).astype(info.dtype)


def mapped(
    name: str, function: Callable[[Array], Array], quants: Array, x: TensorInfo, y: TensorInfo
) -> Array:
    """Applies the named function to quantized values, with LiteRT's arithmetic for it.

    Where LiteRT has none, `function` is applied in float32. The root of a negative number, at which
    LiteRT stops, is taken as the root of 0.
    """
    is_16_bit = x.type_name == "QSymmS16" and x.qparams.zero_point == y.qparams.zero_point == 0
    steps, output_scale = centred(quants, x), np.float32(y.qparams.scale)
    if name == "abs":
        return to_quantized(Multiplier.of(scale_ratio(x, y)).apply(np.abs(steps)), y)
    if name == "sqrt":
        return to_quantized(np.trunc(np.sqrt(dequantize(quants, x).clip(min=0)) / output_scale), y)
    if name == "rsqrt" and x.dtype.itemsize == 1:
        return _inverse_root(steps, x, y)
    if name == "hard_swish" and x.dtype.itemsize == 1:
        return hard_swish(quants, x, y)
    if name == "log":
        function = _where_positive(function, dequantize(every_value(y)[0], y))
    if name == "rsqrt":  # The root is rounded to float32 before it divides.
        function = _where_positive(lambda v: 1 / np.sqrt(v), dequantize(every_value(y)[-1], y))
    if is_16_bit and name in _SQUASHING and interpolated.power_of_two(y.qparams.scale) == -15:
        return to_quantized(_SQUASHING[name](quants, x.qparams.scale), y)
    if is_16_bit and name in _INTERPOLATED:
        return interpolated.interpolated(function, quants, x, y)
    return through_float(function, quants, x, y)


def through_float(
    function: Callable[[Array], Array], quants: Array, x: TensorInfo, y: TensorInfo
) -> Array:
    """Dequantizes, applies `function` and quantizes by the reciprocal, all in float32."""
    # The C library is called for each element, so a table is faster.
    if quants.size > 256**x.dtype.itemsize:
        table = through_float(function, every_value(x), x, y)
        return np.asarray(table[quants.astype(np.intp) - np.iinfo(x.dtype).min])
    real = function(dequantize(quants, x)).astype(np.float32)
    return to_quantized(round_away(np.nan_to_num(real * (1 / np.float32(y.qparams.scale)))), y)


def clamped(quants: Array, x: TensorInfo, y: TensorInfo, clamp: Clamp) -> Array:
    return to_quantized(Multiplier.of(scale_ratio(x, y)).apply(centred(quants, x)), y, clamp)


def leaky_relu(quants: Array, x: TensorInfo, y: TensorInfo, slope: float) -> Array:
    steps = centred(quants, x)
    above, below = (
        Multiplier.of(scale_ratio(x, y)),
        Multiplier.of(scale_ratio(x, y, float(np.float32(slope)))),
    )
    return to_quantized(np.where(steps >= 0, above.apply(steps), below.apply(steps)), y)


def hard_swish(quants: Array, x: TensorInfo, y: TensorInfo) -> Array:
    """Computes x * relu6(x + 3) / 6 in 16-bit fixed point."""
    fine = centred(quants, x) << 7
    fine_scale = np.float32(x.qparams.scale) / np.float32(128)  # Unlike other ratios, in float32.
    to_output = Multiplier.of(fine_scale / np.float32(y.qparams.scale))
    to_gate = Multiplier.of(fine_scale / np.float32(3 / 32768))

    # The last bit of the left shift comes after the product, so that only it can saturate.
    gate = np.clip(fine << max(int(to_gate.left_shift) - 1, 0), *INT16_RANGE)
    gate = np.clip(_multiply_16(gate, to_gate) << min(int(to_gate.left_shift), 1), *INT16_RANGE)
    gate = (rounding_shift(gate, to_gate.right_shift) + 2**15) >> 1
    product = gate * _multiply_16(fine, to_output)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return to_quantized(rounding_shift(truncated << to_output.left_shift, to_output.right_shift), y)


def concatenated(quants: Array, x: TensorInfo, y: TensorInfo) -> Array:
    """Requantizes to a concatenation's output, with unfused float32 arithmetic."""
    ratio = np.float32(x.qparams.scale) * (1 / np.float32(y.qparams.scale))
    offset = np.float32(-x.qparams.zero_point) * ratio
    return to_quantized(round_away(quants.astype(np.float32) * ratio + offset), y)


def _multiply_16(a: Array, multiplier: Multiplier) -> Array:
    return np.asarray((a * multiplier.short_mantissa + 2**14) >> 15)


def _where_positive(function: Callable[[Array], Array], end: Array) -> Callable[[Array], Array]:
    return lambda values: np.where(values > 0, function(values), end)


def _inverse_root(steps: Array, x: TensorInfo, y: TensorInfo) -> Array:
    """Computes RSQRT of 8-bit values, with 20 fraction bits in the intermediate root."""
    root = inverse_root(steps.clip(min=1))
    fine = Multiplier(root.mantissa, root.exponent + 20).apply(np.ones_like(steps))
    ratio = Multiplier.of(1 / (math.sqrt(x.qparams.scale) * y.qparams.scale))
    return to_quantized(
        np.where(steps > 0, Multiplier(ratio.mantissa, ratio.exponent - 20).apply(fine), 255), y
    )
