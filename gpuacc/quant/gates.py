"""The fixed-point arithmetic of integer LSTMs. Arrays are int64."""

from __future__ import annotations

import math
from functools import cache
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.graph import Array
from gpuacc.quant import libm
from gpuacc.quant.fixed_point import INT16_RANGE, fixed, round_away, rounding_shift
from gpuacc.quant.newton import inverse_root

Squashing: TypeAlias = Literal["sigmoid", "tanh", "float_sigmoid", "float_tanh"]
"""A gate's activation. The `float_` forms compute in float32 and truncate the result."""

ONE = INT16_RANGE[1]
"""The largest value with 15 fraction bits, which stands for 1."""
GATE_BITS = 3
"""The integer bits of the input to a gate's activation."""
GATE_SCALE = 2.0 ** (GATE_BITS - 15)
NORM_BITS = 10
"""The fraction bits of a normalized gate."""
LEAST_VARIANCE = 1e-8


def saturate(a: Array) -> Array:
    return np.asarray(np.clip(a, *INT16_RANGE))


def multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """Returns a * b / 2^15, rounding ties up and saturating to int16."""
    return saturate((np.multiply(a, b, dtype=np.int64) + 2**14) >> 15)


def single_ratio(a: ArrayLike, b: float, divisor: ArrayLike) -> Array:
    """Returns a * b / divisor in float32, as recurrent layers compute their ratios of scales."""
    return np.asarray(np.asarray(a, np.float32) * np.float32(b) / np.asarray(divisor, np.float32))


def squash(function: Squashing, a: Array, integer_bits: int = GATE_BITS) -> Array:
    return np.asarray(squash_table(function, integer_bits)[a - INT16_RANGE[0]], np.int64)


@cache
def squash_table(function: Squashing, integer_bits: int) -> Array:
    """Tabulates an activation for every int16 input, lowest first, with 15 fraction bits."""
    a = np.arange(INT16_RANGE[0], INT16_RANGE[1] + 1)
    if function in ("float_sigmoid", "float_tanh"):
        x = np.ldexp(a, integer_bits - 15).astype(np.float32)
        y = libm.apply("tanh", x) if function == "float_tanh" else 1 / (1 + libm.apply("exp", -x))
        return saturate(np.trunc(y * 2**15)).astype(np.int16)
    if function == "tanh":
        size = saturate(4 * (_over_one_plus(_exp_of_negative(-abs(a), integer_bits + 1)) - 2**13))
        return np.asarray(np.sign(a) * size, np.int16)
    upper = saturate(2 * _over_one_plus(_exp_of_negative(-abs(a), integer_bits)))
    return np.select([a > 0, a < 0], [upper, ONE - upper], 2**14).astype(np.int16)


def divide_by_root(a: Array, variance: Array, least: Array) -> Array:
    """Returns a / sqrt(variance), with `least` in place of a variance of 0."""
    return inverse_root(np.where(variance < 1, least, variance)).apply(a)


def moments(a: Array) -> tuple[Array, Array]:
    """Returns each row's mean and 1 / standard deviation, summing in order in float32."""
    x, count = a.astype(np.float32), np.float32(a.shape[1])
    mean, squares = (np.cumsum(terms, 1)[:, -1:] / count for terms in (x, x * x))
    variance = squares - mean * mean
    return mean, 1 / np.sqrt(np.where(variance == 0, np.float32(LEAST_VARIANCE), variance))


def standardized(
    a: Array, mean: Array, factor: Array, weights: Array, bias: Array, scales: Array
) -> Array:
    """Applies layer normalization in unfused float32. A result beyond int32 becomes -32768."""
    x, weights, bias = (values.astype(np.float32) for values in (a, weights, bias))
    real = (x - mean) * factor * weights * scales + bias * (scales / 2**NORM_BITS)
    steps = round_away(real / np.float32(GATE_SCALE))
    return saturate(np.where(np.abs(steps) < 2**31, steps, INT16_RANGE[0]).astype(np.int64))


def _exp_of_negative(a: Array, integer_bits: int) -> Array:
    """Returns exp(a) for a <= 0, with 15 fraction bits.

    The method is that of `softmax._exp_of_negative`, but the constants round differently at 16
    bits.
    """
    quarter = 1 << (13 - integer_bits)
    within = a % quarter - quarter
    v = (within << integer_bits) + 2**12
    square = multiply(v, v)
    higher = rounding_shift(multiply(square, square), 2) + multiply(square, v)
    tail = rounding_shift(multiply(higher, fixed(1 / 3, 15)) + square, 1)
    centre = fixed(math.exp(-1 / 8), 15)
    y = saturate(centre + multiply(centre, v + tail))
    for bit in range(min(integer_bits + 2, 7)):
        y = np.where(
            (within - a) & (quarter << bit), multiply(y, fixed(math.exp(-(2**bit) / 4), 15)), y
        )
    return np.select([a == 0, a < -128 * quarter], [ONE, 0], y)


def _over_one_plus(y: Array) -> Array:
    """Returns 2 / (1 + y) with 13 fraction bits, by three Newton steps."""
    half = (y + 2**15) >> 1
    q = fixed(48 / 17, 13) + multiply(half, fixed(-32 / 17, 13))
    for _ in range(3):
        q = q + saturate(4 * multiply(q, 2**13 - multiply(half, q)))
    return np.asarray(q)
