"""Real multipliers as integers, and the roundings that apply them. Arrays are int64."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuacc.graph import Array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
INT16_RANGE = (-(2**15), 2**15 - 1)

Rounding: TypeAlias = Literal["twice", "short", "float64"]
"""How a sum is multiplied by a ratio: by `Multiplier.apply`, by `apply_short`, or as a float."""


def fixed(value: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(value, fraction_bits))


def bit_length(a: Array) -> Array:
    return np.asarray(np.frexp(a)[1], np.int64)


def saturating_shift(a: Array, bits: ArrayLike) -> Array:
    return np.asarray(np.clip(np.left_shift(a, bits, dtype=np.int64), INT32_MIN, INT32_MAX))


def round_away(values: ArrayLike) -> Array:
    """Rounds to nearest, ties away from zero. Adding 0.5 first would spoil 0.49999997."""
    whole = np.trunc(values)
    return np.asarray(np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole))


def high_multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """Returns a * b / 2^31, rounding ties up."""
    return np.asarray(np.minimum((np.multiply(a, b, dtype=np.int64) + 2**30) >> 31, INT32_MAX))


def rounding_shift(a: Array, bits: ArrayLike) -> Array:
    """Returns a / 2^bits, rounding ties away from zero."""
    half = np.left_shift(1, bits, dtype=np.int64) >> 1
    return np.asarray(np.sign(a) * np.right_shift(np.abs(a) + half, bits))


def rounding_divide(a: Array, divisor: ArrayLike) -> Array:
    """Returns a / divisor for a positive divisor, rounding ties away from zero."""
    return np.asarray(np.sign(a) * ((np.abs(a) + np.right_shift(divisor, 1)) // divisor))


class Multiplier(NamedTuple):
    """A ratio, or an array of ratios, in fixed point: mantissa * 2^(exponent - 31)."""

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(ratio: ArrayLike) -> Multiplier:
        fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
        mantissa = round_away(fraction * 2**31).astype(np.int64)
        carried = mantissa == 2**31
        mantissa, exponent = np.where(carried, 2**30, mantissa), exponent + carried
        vanishes = exponent < -31
        return Multiplier(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent))

    @property
    def left_shift(self) -> Array:
        return np.asarray(np.clip(self.exponent, 0, 31), np.int64)

    @property
    def right_shift(self) -> Array:
        return np.asarray(np.maximum(-self.exponent, 0), np.int64)

    def apply(self, a: Array, ties_up: bool = False) -> Array:
        """Multiplies with two roundings. The left shift saturates, where LiteRT's overflows."""
        raised = saturating_shift(
            np.clip(a.astype(np.int64), INT32_MIN, INT32_MAX), self.left_shift
        )
        product, bits = high_multiply(raised, self.mantissa), self.right_shift
        return (product + (1 << bits >> 1)) >> bits if ties_up else rounding_shift(product, bits)

    @property
    def short_mantissa(self) -> Array:
        return np.asarray(np.minimum((self.mantissa + 2**15) >> 16, INT16_RANGE[1]))

    @property
    def short_shift(self) -> Array:
        return np.asarray(np.maximum(15 - self.exponent, 1), np.int64)

    def apply_short(self, a: Array) -> Array:
        """For 48-bit sums: multiplies by the top 16 bits of the mantissa, and rounds ties up."""
        product = a.astype(np.int64) * self.short_mantissa
        return np.asarray(((product >> (self.short_shift - 1)) + 1) >> 1)

    def divided_by(self, count: int) -> Multiplier:
        """Returns this multiplier over `count`, for a mean. LiteRT does not renormalize it."""
        shift = min(max(count, 1).bit_length() - 1, 32, 31 + int(self.exponent))
        mantissa = (int(self.mantissa) << shift) // max(count, 1)
        return Multiplier(np.array(mantissa), np.asarray(self.exponent - shift))


def rescale(sums: Array, ratio: ArrayLike, rounding: Rounding) -> Array:
    if rounding == "float64":
        return round_away(np.multiply(sums, ratio))
    multiplier = Multiplier.of(ratio)
    return multiplier.apply(sums) if rounding == "twice" else multiplier.apply_short(sums)
