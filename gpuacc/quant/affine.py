"""Converts between real values and quantized integers."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.fixed_point import round_away

Clamp: TypeAlias = tuple[float, float]
"""The lowest and highest real value of a result: a fused ReLU, ReLU6 or the like."""
UNBOUNDED: Clamp = (-math.inf, math.inf)

Ties: TypeAlias = Literal["away", "even"]
"""Where a tie rounds: away from zero in TFLite and NNAPI, to even in ONNX."""


def quantized_range(info: TensorInfo, clamp: Clamp = UNBOUNDED) -> tuple[int, int]:
    """Returns the lowest and highest quantized values of the type that lie within `clamp`."""
    limits = np.iinfo(info.dtype)
    if clamp == UNBOUNDED:
        return int(limits.min), int(limits.max)
    low, high = quantize(np.array(clamp, np.float32), info)
    return int(low), int(high)


def centred(quants: Array, info: TensorInfo) -> Array:
    """Returns quantized values minus their zero point, as int64."""
    return np.asarray(quants.astype(np.int64) - info.qparams.arrays(info.rank)[1])


def to_quantized(steps: Array, info: TensorInfo, clamp: Clamp = UNBOUNDED) -> Array:
    """Adds the zero point to rounded multiples of the scale, and clamps them to the type."""
    quants = np.clip(steps + info.qparams.arrays(info.rank)[1], *quantized_range(info, clamp))
    return np.asarray(quants, info.dtype)


def quantize(values: Array, info: TensorInfo, ties: Ties = "away") -> Array:
    """Quantizes real values, dividing by the scale in float32. NaN becomes the zero point."""
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(values.astype(np.float32) / info.qparams.arrays(info.rank)[0])
    return to_quantized(round_away(steps) if ties == "away" else np.rint(steps), info)


def dequantize(quants: Array, info: TensorInfo) -> Array:
    return np.asarray(centred(quants, info).astype(np.float32) * info.qparams.arrays(info.rank)[0])
