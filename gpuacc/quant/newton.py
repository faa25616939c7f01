"""Reciprocals, square roots and logarithms in 32-bit fixed point. Arrays are int64."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.graph import Array
from gpuacc.quant.fixed_point import (
    INT32_MAX,
    Multiplier,
    bit_length,
    fixed,
    high_multiply,
    rounding_shift,
    saturating_shift,
)

_ROOT_HALF = fixed(math.sqrt(0.5))


def half_reciprocal(half: Array) -> Array:
    """Returns 1 / (2 * half) for half in [1/2, 1), both with 31 fraction bits."""
    q = fixed(48 / 17, 29) + high_multiply(half, fixed(-32 / 17, 29))
    for _ in range(3):
        q = q + saturating_shift(high_multiply(q, 2**29 - high_multiply(half, q)), 2)
    return saturating_shift(q, 1)


def quotient(a: Array, b: Array, multiplier: Multiplier) -> Array:
    """Returns a / b times the multiplier, using b's reciprocal. A divisor of 0 saturates."""
    a, size = np.where(b < 0, -a, a), np.maximum(np.abs(b), 1)
    length, headroom = bit_length(size), 31 - bit_length(np.where(a < 0, ~a, a))
    rough = high_multiply(a << headroom, half_reciprocal(size << (31 - length)))
    exponent = np.clip(multiplier.exponent + 1 - length - headroom, -62, 31)
    return np.where(
        b == 0, np.sign(a) * 2**30, Multiplier(multiplier.mantissa, exponent).apply(rough)
    )


def inverse_root(a: Array) -> Multiplier:
    """Returns 1 / sqrt(a) by five Newton steps, or 1 for a = 0."""
    pairs = (29 - bit_length(np.maximum(a, 2))) >> 1
    normalized = np.where(pairs < 0, a >> -2 * pairs, a << 2 * pairs)
    half, x = rounding_shift(normalized >> 1, 1), np.full_like(a, 2**28)
    for _ in range(5):
        cube = saturating_shift(high_multiply(high_multiply(x, x), x), 6)
        x = saturating_shift(high_multiply(3 << 27, x) - high_multiply(half, cube), 3)
    mantissa = high_multiply(x, _ROOT_HALF) << np.maximum(pairs - 11, 0)
    return Multiplier(np.where(a > 1, mantissa, INT32_MAX), np.minimum(pairs - 11, 0))


def unit_steps(a: Array, axis: int, is_signed: bool) -> Array:
    """Returns `a` divided by its L2 norm along `axis`, in units of 1/128.

    Unsigned values are shifted left by 7 bits before the multiplication, as in LiteRT.
    """
    root = inverse_root(np.minimum((a * a).sum(axis, keepdims=True), INT32_MAX))
    return (
        Multiplier(root.mantissa, root.exponent + 7).apply(a) if is_signed else root.apply(a << 7)
    )


def logarithm(a: Array) -> Array:
    """Returns log(a) with 26 fraction bits, for a >= 1 with 19 fraction bits.

    It uses a rational approximation around 2^(-1/4).
    """
    root = 2**0.25
    length, lowered = bit_length(a), bit_length(high_multiply(a, _ROOT_HALF))
    r = np.minimum(
        saturating_shift(high_multiply(a << (31 - length), _ROOT_HALF), 1),
        saturating_shift(a, 31 - lowered),
    )
    power = np.maximum(4 * (length - 20) + 1, 4 * (lowered - 19) - 1) << 23
    p, q = (r + fixed(1 / root) + 1) >> 1, 2 * (r - fixed(1 / root))
    square = high_multiply(q, q)
    above = high_multiply(q, r) + high_multiply(high_multiply(q, square), fixed(11 / 240 * root))
    series = fixed(2 / root - root) + q + high_multiply(fixed(root / 20), square)
    below = high_multiply(p, series) + high_multiply(fixed(root / 4), q)
    fraction = high_multiply(rounding_shift(above, 6), half_reciprocal((below + 2**31) >> 1))
    return saturating_shift(high_multiply(power, fixed(math.log(2))) + fraction, 1)
