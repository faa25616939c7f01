"""The spectrogram in front of audio models: a real FFT, and the parts of its complex results.

A complex64 is held as a uint64 of the same bits, which the layout operators move as they are.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.fourier import transformed
from gpuacc.frontends.tflite.conversions import reinterpreted
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation
from gpuacc.graph import Tensor


def real_fft(op: TfliteOperation) -> Tensor:
    (height, width), rank = op.integers(1), op[0].info.rank
    if rank < 2 or op[0].info.dtype != np.float32:
        raise ModelError(f"{op[0].info} is not a float32 matrix")
    y = transformed(op, op.reshaped(op[0], (*op[0].shape, 1)), width, onesided=True)
    if height != 1 or y.shape[-3] != 1:
        turned = layers.Transpose((*range(rank - 2), rank - 1, rank - 2, rank))
        y = op.add(turned, transformed(op, op.add(turned, y), height))
    return reinterpreted(op, y, np.dtype(np.uint64))


def part(index: int, op: TfliteOperation) -> Tensor:
    if op[0].info.dtype != np.uint64:
        raise ModelError(f"{op[0].info} is not complex")
    bits = op.cast(op.math("shift_right", op[0], 32 * index), np.uint32)
    return op.add(layers.Bitcast(np.float32), bits)


def magnitude(op: TfliteOperation) -> Tensor:
    """Converts COMPLEX_ABS, dividing by the larger part first so that squares do not overflow."""
    a, b = (op.add(layers.ElementwiseUnary("abs"), part(index, op)) for index in (0, 1))
    small, large = op.math("min", a, b), op.math("max", a, b)
    is_smaller = op.math("less", small, large)
    ratio = op.add(layers.Select(), is_smaller, op.math("div", small, large), op.like(a, 1))
    total = op.math("add", op.math("mul", ratio, ratio), 1)
    return op.math("mul", large, op.add(layers.ElementwiseUnary("sqrt"), total))


CONVERTERS: dict[str, Converter] = {
    "COMPLEX_ABS": magnitude,
    "IMAG": partial(part, 1),
    "REAL": partial(part, 0),
    "RFFT2D": real_fft,
}
