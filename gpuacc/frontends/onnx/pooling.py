"""Pooling over windows, and its reverse."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.frontends.onnx.quantization import quantized_behind
from gpuacc.frontends.onnx.windows import Windows, as_image, like, raised
from gpuacc.frontends.validation import require_indices
from gpuacc.graph import Tensor
from gpuacc.layers.pooling import PoolingMethod


def max_pooling(op: OnnxOperation) -> list[Tensor]:
    x, windows, by_columns = op[0], _windows(op), op.choice("storage_order", 0, 1)
    if (
        (quants := quantized_behind(x))
        and quants.info.dtype.itemsize == 1
        and not quants.info.is_per_axis
    ):
        y = op.add(layers.Dequantize(), _pooled(op, quants, "max", windows))
    else:
        y = _pooled(op, x, "max", windows)
    if not op.wants(1):
        return [y]
    cells, pixels = windows.visible_cells(op), math.prod(windows.image)
    # Padding repeats a window's first cell, which changes neither the maximum nor its index.
    cells = op.where(op.math("less", cells, pixels), cells, op.reduce("min", cells, [1], keep=True))
    taps = op.add(layers.ArgMinMax("max"), op.gather_or_zero(x, cells))
    firsts = op.math("mul", op.arange(cells.shape[0], np.int32), cells.shape[1])
    chosen = op.gather(op.reshaped(cells, [cells.info.size]), op.math("add", taps, firsts), 0)
    numbers = op.arange(pixels)
    if by_columns:
        turned = op.reshaped(numbers, windows.image[::-1])
        numbers = op.reshaped(op.transposed(turned, range(turned.info.rank)[::-1]), [pixels])
    planes = op.reshaped(op.arange(math.prod(x.shape[:2])), (*x.shape[:2], 1))
    places = op.math("add", op.gather(numbers, chosen, 0), op.math("mul", planes, pixels))
    return [y, op.reshaped(places, y.shape)]


def average_pooling(op: OnnxOperation) -> Tensor:
    """Converts AveragePool.

    Cells that `ceil_mode` adds never count, as in PyTorch and ONNX Runtime. ONNX's reference counts
    them. With dilations, which PyTorch lacks, that case is refused.
    """
    windows, counted = _windows(op), bool(op.get("count_include_pad", 0))
    is_dilated = max(windows.dilations) > 1
    if counted and is_dilated and windows.output != replace(windows, ceil_mode=False).output:
        raise UnsupportedError("count_include_pad is ambiguous with both ceil_mode and dilations")
    if counted and op.opset < 19 and not windows.ceil_mode and 0 not in windows.output:
        # In this case ONNX Runtime divides by the whole window, even if it is larger than the
        # image.
        axes = zip(windows.pads, windows.travels, strict=True)
        windows = replace(windows, pads=tuple((a, b - t if t < 0 else b) for (a, b), t in axes))
    return _pooled(op, op[0], "average", windows, counted)


def lp_pooling(op: OnnxOperation) -> Tensor:
    windows = _windows(op)
    cells = windows.visible_cells(op)
    seen = op.gather_or_zero(op[0], op.reshaped(cells, (*windows.output, cells.shape[1])))
    return _norm(op, seen, [-1], keep=False)


def global_pooling(operation: str, op: OnnxOperation) -> Tensor:
    return op.reduce(operation, op[0], range(2, op[0].info.rank), keep=True)


def global_lp_pooling(op: OnnxOperation) -> Tensor:
    return _norm(op, op[0], list(range(2, op[0].info.rank)), keep=True)


def unpooling(op: OnnxOperation) -> Tensor:
    x, windows = op[0], _windows(op)
    axes = zip(windows.image, windows.strides, windows.size, windows.pads, strict=True)
    image = [(length - 1) * stride + size - sum(pad) for length, stride, size, pad in axes]
    shape = op.extents(2) if op.optional(2) else (*x.shape[:2], *image)
    zeros = op.broadcast(Tensor.of(np.zeros((), x.info.dtype)), (math.prod(shape),))
    require_indices(op, 1, zeros.info.size)
    places, values = op.reshaped(op[1], (x.info.size, 1)), op.reshaped(x, (x.info.size,))
    return op.reshaped(op.add(layers.ScatterNd(), zeros, places, values), shape)


def _windows(op: OnnxOperation) -> Windows:
    return Windows.of(op, op[0].shape, op.get("kernel_shape"), pools=True)


def _pooled(
    op: OnnxOperation, x: Tensor, method: PoolingMethod, windows: Windows, counted: bool = False
) -> Tensor:
    output = windows.output
    if 0 in output:
        return Tensor.of(np.empty((*x.shape[:2], *output), x.info.dtype), x.info.quantization)
    x, windows = windows.trimmed(op, x)
    # Only `ceil_mode` lets a layer's window overhang. What it adds on other axes is cut off below.
    overhangs = windows.ceil_mode or any(travel < 0 for travel in windows.travels)
    options = windows.options(count_padding=counted, ceil_mode=overhangs)
    if x.info.rank == 5:
        layer = layers.Pooling3d(method, windows.size, **options)
        y = op.moved(op.add(layer, op.moved(x, 1, -1)), -1, 1)
    else:
        planar = layers.Pooling2d(method, raised(windows.size, 1), layout="NCHW", **options)
        y = like(op, op.add(planar, as_image(op, x)), x)
    for axis, length in enumerate(output, 2):
        if y.shape[axis] != length:
            y = op.sliced(y, axis, slice(length))
    return y


def _norm(op: OnnxOperation, x: Tensor, axes: list[int], keep: bool) -> Tensor:
    p = op.get("p", 2)
    total = op.reduce("sum", op.math("pow", op.math("abs", x), p), axes, keep)
    return op.math("pow", total, 1 / p)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pooling,
    "GlobalAveragePool": partial(global_pooling, "mean"),
    "GlobalLpPool": in_float32(global_lp_pooling),
    "GlobalMaxPool": partial(global_pooling, "max"),
    "LpPool": in_float32(lp_pooling),
    "MaxPool": max_pooling,
    "MaxUnpool": unpooling,
}
