"""Fourier transforms and mel filters. The last axis holds real and imaginary parts."""

from __future__ import annotations

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.frontends.fourier import transformed
from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, from_front, in_float32
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import maximum


def dft(op: OnnxOperation) -> Tensor:
    x, inverse, onesided = op[0], bool(op.get("inverse", 0)), bool(op.get("onesided", 0))
    axis = op.axis(1) if op.opset < 20 else from_front(op.scalar(2, -2), x.info.rank)
    if axis == x.info.rank - 1:
        raise ModelError("the last axis holds the parts of complex numbers")
    length = op.scalar(1, 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis])
    return op.moved(_transformed(op, op.moved(x, axis, -2), length, inverse, onesided), -2, axis)


def stft(op: OnnxOperation) -> Tensor:
    x, window = op[0], op.filled(2)
    x = op.reshaped(x, (*x.shape, 1)) if x.info.rank == 2 else x  # As PyTorch exports it.
    length = op.scalar(3, window.shape[0] if window else x.shape[1])
    if (step := op.scalar(1)) < 1:
        raise ModelError(f"the frame step is {step}, not positive")
    count = maximum((x.shape[1] - length) // step + 1, 0)
    starts = op.expanded(op.math("mul", op.arange(count, np.int32), step), 1)
    frames = op.gather(x, op.math("add", starts, op.arange(length, np.int32)), 1)
    if window:
        frames = op.math("mul", frames, op.along(window, 2, frames))
    return _transformed(op, frames, length, False, bool(op.get("onesided", 1)))


def _transformed(
    op: OnnxOperation, x: Tensor, length: int, inverse: bool, onesided: bool
) -> Tensor:
    y = transformed(op, x, length, inverse, onesided)
    return op.math("div", y, length) if inverse else y


def mel_weights(op: OnnxOperation) -> Tensor:
    bands, length, rate, *edges = (op.scalar(position) for position in range(5))
    low, high = np.log1p(np.array(edges) / 700)
    hertz = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slope = np.where(bins < peak, np.maximum(peak - left, 1), np.maximum(right - peak, 1))
    weights = np.maximum(1 - np.abs(bins - peak) / slope, 0)
    return Tensor.of(weights.astype(dtype_of(op.get("output_datatype", 1))))


CONVERTERS: dict[str, Converter] = {
    "DFT": in_float32(dft),
    "MelWeightMatrix": mel_weights,
    "STFT": in_float32(stft),
}
