"""Convolutions of signals, images and volumes, whose channels come before their spatial axes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx import quantization
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.frontends.onnx.windows import Windows, as_image, halves, like, raised
from gpuacc.graph import Layer, Tensor


def convolution(op: OnnxOperation) -> Tensor:
    fused = quantization.fused_matmul(op, partial(_convolved, op), 0, 1)
    return fused or _convolved(op, op[0], op[1], *op.present(2))


def integer_convolution(op: OnnxOperation) -> Tensor:
    return _centred_sums(op, op[0], op.optional(2), op[1], op.optional(3))


def quantized_convolution(op: OnnxOperation) -> Tensor:
    sums = _centred_sums(op, op[0], op[2], op[3], op[5])
    if bias := op.optional(8):
        sums = op.math("add", sums, op.along(bias, 1, sums))
    return quantization.requantized(op, sums, (op[1], op.along(op[4], 1, sums), op[6]), op[7])


def transposed_convolution(op: OnnxOperation) -> Tensor:
    # With groups, one scale of the weights would serve several filters.
    may_fuse = op[0].info.rank <= 4 and op.get("group", 1) == 1
    fused = may_fuse and quantization.fused_matmul(op, partial(_transposed, op), 1, 1)
    return fused or _transposed(op, op[0], op[1], *op.present(2))


def _transposed(op: OnnxOperation, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    groups, windows = op.get("group", 1), _windows(op, x, weights)
    channels, each, *size = weights.shape
    weights = op.moved(op.reshaped(weights, (groups, channels // groups, each, *size)), 2, 1)
    weights = op.reshaped(weights, (groups * each, channels // groups, *size))
    crops = _crops(op, windows)
    if x.info.rank <= 4:
        options = windows.options(integer_sums=not x.info.is_float) | {
            "padding": raised(crops, (0, 0))
        }
        layer = layers.TransposeConvolution2d(groups=groups, layout="NCHW", **options)
        return _applied(op, layer, x, weights, *bias)
    # Convolve the input, with zeros inserted between its elements, with mirrored filters.
    for axis, (length, stride, span, (before, after)) in enumerate(
        zip(windows.image, windows.strides, windows.spans, crops, strict=True), 2
    ):
        places = np.arange(before + 1 - span, (length - 1) * stride + span - after)
        cells = np.where((places % stride == 0) & (places >= 0), places // stride, length)
        widths = [(0, int(other == axis)) for other in range(x.info.rank)]
        x = op.gather(op.padded(x, widths), np.minimum(cells, length), axis)
    mirrored = op.add(layers.Reverse((2, 3, 4)), weights)
    volumetric = layers.Convolution3d(dilation=windows.dilations, groups=groups)
    return _applied(op, volumetric, x, mirrored, *bias)


def columns_to_image(op: OnnxOperation) -> Tensor:
    """Converts Col2Im. For each tap, a pixel gathers from the one block whose tap covers it."""
    image, size = op.extents(1), op.integers(2)
    (batch, rows, blocks), taps, pixels = op[0].shape, math.prod(size), math.prod(image)
    cells = Windows.of(op, (batch, rows // taps, *image), size).cells(op)
    if cells.shape[0] != blocks:
        raise ModelError(f"the input has {blocks} blocks, but the image has {cells.shape[0]}")
    # Each tap has a row of the pixels' sources, and one more place that takes the padding's.
    places = op.math("add", cells, op.math("mul", op.arange(taps, np.int32), pixels + 1))
    places = op.reshaped(op.moved(places, 1, 0), (taps * blocks, 1))
    sources = op.broadcast(op.size(taps * blocks, np.int32), [taps * (pixels + 1)])
    sources = op.add(layers.ScatterNd(), sources, places, op.arange(taps * blocks, np.int32))
    sources = op.sliced(op.reshaped(sources, (taps, pixels + 1)), 1, slice(pixels))
    columns = op.reshaped(op[0], (batch, rows // taps, taps * blocks))
    return op.reduce("sum", op.gather_or_zero(columns, op.reshaped(sources, (taps, *image))), [2])


def _windows(op: OnnxOperation, x: Tensor, weights: Tensor) -> Windows:
    if (op.get("kernel_shape", ()) or weights.shape[2:]) != weights.shape[2:]:
        raise ModelError("kernel_shape differs from the shape of the weights")
    return Windows.of(op, x.shape, weights.shape[2:])


def _convolved(op: OnnxOperation, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    x, windows = _windows(op, x, weights).trimmed(op, x)
    return _slid(op, windows, x, weights, *bias)


def _slid(op: OnnxOperation, windows: Windows, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    options = windows.options(groups=op.get("group", 1), integer_sums=not x.info.is_float)
    if x.info.rank == 5:
        return _applied(op, layers.Convolution3d(**options), x, weights, *bias)
    return _applied(op, layers.Convolution2d(layout="NCHW", **options), x, weights, *bias)


def _applied(op: OnnxOperation, layer: Layer, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    images = [as_image(op, x), as_image(op, weights)]
    if x.info.rank == 5:  # Layers take volumes with their channels last only.
        return op.moved(op.add(layer, *(op.moved(v, 1, -1) for v in images), *bias), -1, 1)
    return like(op, op.add(layer, *images, *bias), x)


def _centred_sums(
    op: OnnxOperation, x: Tensor, x_zero: Tensor | None, weights: Tensor, zero: Tensor | None
) -> Tensor:
    weights = quantization.in_bytes(op, weights, zero and op.along(zero, 0, weights))
    if x_zero is None or x_zero.is_static or x_zero.info.size != 1 or not weights.is_static:
        return _convolved(op, quantization.in_bytes(op, x, x_zero), weights)
    # A zero point that varies by run is subtracted from the sums, so the input stays in 8 bits. The
    # padding must hold that zero point too.
    x, windows = _windows(op, x, weights).trimmed(op, x)
    x_zero, widths = op.reshaped(x_zero, ()), ((0, 0), (0, 0), *windows.pads)
    if (padded := op.padded(x, widths)) is not x:
        x = op.math("add", op.padded(op.math("sub", x, x_zero), widths), x_zero)
        windows = replace(windows, image=padded.shape[2:], pads=((0, 0),) * len(windows.pads))
    sums = _slid(op, windows, quantization.in_bytes(op, x, None), weights)
    centre = weights.info.qparams.zero_point if weights.info.quantization else 0
    terms = op.math("sub", op.cast(weights, np.int32), centre)
    totals = op.along(op.reduce("sum", terms, range(1, weights.info.rank)), 1, sums)
    return quantization.less_zero_point(op, sums, x_zero, totals)


def _crops(op: OnnxOperation, windows: Windows) -> tuple[tuple[int, int], ...]:
    """Returns how much a transposed convolution crops from each end of its full result."""
    rank, crops = len(windows.image), windows.pads
    extras = op.get("output_padding", ()) or (0,) * rank
    wanted = op.get("output_shape", ())[-rank:]
    axes = zip(windows.image, windows.strides, windows.spans, extras, strict=True)
    full = [(n - 1) * stride + span + extra for n, stride, span, extra in axes]
    if not wanted and windows.auto_pad.startswith("SAME"):
        # ONNX Runtime only crops, where the specification would also extend.
        wanted = [
            min(n * s, most)
            for n, s, most in zip(windows.image, windows.strides, full, strict=True)
        ]
    if wanted:
        totals = [most - out for most, out in zip(full, wanted, strict=True)]
        crops = tuple(halves(t, windows.auto_pad) if t >= 0 else (0, t) for t in totals)
    return tuple((start, end - extra) for (start, end), extra in zip(crops, extras, strict=True))


CONVERTERS: dict[str, Converter] = {
    "Col2Im": columns_to_image,
    "Conv": convolution,
    "ConvInteger": integer_convolution,
    "ConvTranspose": transposed_convolution,
    "QLinearConv": quantized_convolution,
}
