"""Functions of one quantized value. For 8-bit codes, kernels look their results up in a table."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.affine import Clamp, centred, dequantize, to_codes
from gpuacc.quant.fixed_point import Multiplier, round_away, rounding_shift

_INT16 = (-(2**15), 2**15 - 1)


def every_code(info: TensorInfo) -> Array:
    limits = np.iinfo(info.dtype)
    return np.arange(limits.min, limits.max + 1).astype(info.dtype)


def through_float(
    function: Callable[[Array], Array], codes: Array, x: TensorInfo, y: TensorInfo
) -> Array:
    """Dequantizes, applies `function` and quantizes by the reciprocal, all in float32."""
    real = function(dequantize(codes, x)).astype(np.float32)
    return to_codes(round_away(np.nan_to_num(real * (1 / np.float32(y.codes.scale)))), y)


def clamp_ratio(x: TensorInfo, y: TensorInfo, slope: float = 1.0) -> float:
    """The ReLU family takes its ratio in float32."""
    return float(np.float32(x.codes.scale) * np.float32(slope) / np.float32(y.codes.scale))


def clamped(codes: Array, x: TensorInfo, y: TensorInfo, clamp: Clamp) -> Array:
    return to_codes(Multiplier.of(clamp_ratio(x, y)).apply(centred(codes, x)), y, clamp)


def leaky_relu(codes: Array, x: TensorInfo, y: TensorInfo, slope: float) -> Array:
    steps = centred(codes, x)
    above, below = Multiplier.of(clamp_ratio(x, y)), Multiplier.of(clamp_ratio(x, y, slope))
    return to_codes(np.where(steps >= 0, above.apply(steps), below.apply(steps)), y)


def hard_swish(codes: Array, x: TensorInfo, y: TensorInfo) -> Array:
    """x * relu6(x + 3) / 6 in 16-bit fixed point."""
    fine = centred(codes, x) << 7
    fine_scale = np.float32(x.codes.scale) / np.float32(128)
    to_output = Multiplier.of(fine_scale / np.float32(y.codes.scale))
    to_gate = Multiplier.of(fine_scale / np.float32(3 / 32768))

    # The last bit of the left shift comes after the product, so that only it can saturate.
    gate = np.clip(fine << max(int(to_gate.left_shift) - 1, 0), *_INT16)
    gate = np.clip(_multiply_16(gate, to_gate) << min(int(to_gate.left_shift), 1), *_INT16)
    gate = (rounding_shift(gate, to_gate.right_shift) + 2**15) >> 1
    product = gate * _multiply_16(fine, to_output)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return to_codes(rounding_shift(truncated << to_output.left_shift, to_output.right_shift), y)


def concatenated(codes: Array, x: TensorInfo, y: TensorInfo) -> Array:
    """Moves codes to the scale of a concatenation's output, with unfused float32 arithmetic."""
    ratio = np.float32(x.codes.scale) * (1 / np.float32(y.codes.scale))
    offset = np.float32(-x.codes.zero_point) * ratio
    return to_codes(round_away(codes.astype(np.float32) * ratio + offset), y)


def _multiply_16(a: Array, multiplier: Multiplier) -> Array:
    mantissa = min((int(multiplier.mantissa) + 2**15) >> 16, _INT16[1])
    return np.asarray((a * mantissa + 2**14) >> 15)
