"""Operations with weights or windows. NNAPI gives widths first, but layers take heights first."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation
from gpuacc.graph import Quantization, Shape, Tensor, TensorInfo
from gpuacc.layers.pooling import PoolingMethod
from gpuacc.layers.resize import Coordinates, ResizeMethod
from gpuacc.layers.spatial import NO_PADDING, TO_NCHW, Layout, Padding, Pair, Window, same_padding
from gpuacc.layers.weighted import Weighted

_BIAS_SCALE_TOLERANCE = 1e-4


def _pair(op: NnapiOperation, position: int) -> Pair:
    """Reads a (width, height) pair of inputs as (height, width). An absent dilation is 1."""
    return op.integer(position + 1, 1), op.integer(position, 1)


def _image_size(shape: Shape, layout: Layout) -> Shape:
    if len(shape) != 4:
        raise ModelError(f"shape {list(shape)} has rank {len(shape)}, not 4")
    return shape[1:3] if layout == "NHWC" else shape[2:]


def _stride_position(op: NnapiOperation, padding: int, others: int) -> int:
    """Returns the position of the stride inputs, which follow one or four inputs of padding.

    `others` is the number of integer inputs after the strides.
    """
    after_implicit = op.optional(padding + 3 + others)
    return padding + (4 if after_implicit and after_implicit.info.dtype == np.int32 else 1)


def _is_same(op: NnapiOperation, position: int) -> bool:
    return op.choice(position, "padding scheme", {1: True, 2: False})


def _padding(op: NnapiOperation, first: int, end: int, window: Window, layout: Layout) -> Padding:
    """Reads the padding from inputs `first` to `end`: four explicit amounts, or one scheme."""
    if end - first == 4:
        left, right, top, bottom = map(op.integer, range(first, end))
        return (top, bottom), (left, right)
    image = _image_size(op[0].shape, layout)
    return same_padding(image, window) if _is_same(op, first) else NO_PADDING


def _weighted(op: NnapiOperation, layer: Weighted, x: Tensor, weights: Tensor) -> Tensor:
    """Applies a layer whose bias is input 2."""
    given, product = op.declared[2].scale, op.declared[0].scale * op.declared[1].scale
    if given and product and not math.isclose(given, product, rel_tol=_BIAS_SCALE_TOLERANCE):
        raise ModelError(f"the bias has scale {given}, not the product {product:.9g}")
    output = op.output.quantization
    if x.info.dtype != weights.info.dtype:  # Per-channel weights are signed, even under uint8.
        x, output = op.add(layers.Quantize(np.int8, _signed(x.info)), x), _signed(op.output)
    return op.stored(op.add(replace(layer, output=output), x, weights, op[2]))


def _signed(unsigned: TensorInfo) -> Quantization:
    return Quantization(unsigned.qparams.scale, unsigned.qparams.zero_point - 128)


def _filters(op: NnapiOperation, layout: Layout) -> Tensor:
    """Returns the filters in `layout`. NNAPI's filters have their channels last in both layouts."""
    return op[1] if layout == "NHWC" else op.add(layers.Transpose(TO_NCHW), op[1])


def _convolution_options(op: NnapiOperation, has_count: bool) -> tuple[dict[str, Any], int]:
    """Returns a convolution's options, and with `has_count` its groups or depth multiplier."""
    at = _stride_position(op, 3, 1 + has_count)
    activation = at + 2 + has_count
    stride, layout, dilation = _pair(op, at), op.layout(activation + 1), _pair(op, activation + 2)
    window = Window(_image_size(op[1].shape, "NHWC"), stride, dilation)
    options = {
        "stride": stride,
        "dilation": dilation,
        "layout": layout,
        "padding": _padding(op, 3, at, window, layout),
        "clamp": op.clamp(activation),
    }
    return options, op.integer(at + 2) if has_count else 1


def convolution(is_grouped: bool, op: NnapiOperation) -> Tensor:
    options, groups = _convolution_options(op, is_grouped)
    layer = layers.Convolution2d(groups=groups, **options)
    return _weighted(op, layer, op[0], _filters(op, layer.layout))


def depthwise(op: NnapiOperation) -> Tensor:
    options, multiplier = _convolution_options(op, has_count=True)
    layer = layers.DepthwiseConvolution2d(**options)
    result = _weighted(op, layer, op[0], op[1])
    if (channels := layer.nhwc_shape(op[0].shape)[3]) * multiplier != op[1].shape[3]:
        raise ModelError(f"{channels} channels times {multiplier} do not fit weights {op[1].info}")
    return result


def transpose_convolution(op: NnapiOperation) -> Tensor:
    at = len(op.operands) - 4
    stride, layout = _pair(op, at), op.layout(at + 3)
    window = Window(_image_size(op[1].shape, "NHWC"), stride)
    if at == 7:
        padding = _padding(op, 3, at, window, layout)
    elif _is_same(op, 4):
        # The end is cropped, or extended, to the last stride of the size that is asked for.
        size = _image_size(op.integers(3), layout)
        starts = (before for before, _ in same_padding(size, window))
        axes = zip(size, stride, window.size, starts, strict=True)
        rows, columns = ((a, (n - 1) // step * step + span - n - a) for n, step, span, a in axes)
        padding = rows, columns
    else:
        padding = NO_PADDING
    layer = layers.TransposeConvolution2d(
        stride=stride, padding=padding, layout=layout, clamp=op.clamp(at + 2)
    )
    return _weighted(op, layer, op[0], _filters(op, layout))


def fully_connected(op: NnapiOperation) -> Tensor:
    rows = op.add(layers.Reshape((-1, *op[1].shape[-1:])), op[0])
    return _weighted(op, layers.FullyConnected(clamp=op.clamp(3)), rows, op[1])


def pooling(method: PoolingMethod, op: NnapiOperation) -> Tensor:
    at = _stride_position(op, 1, 3)
    stride, size, layout = _pair(op, at), _pair(op, at + 2), op.layout(at + 5)
    padding = _padding(op, 1, at, Window(size, stride), layout)
    layer = layers.Pooling2d(
        method, size, stride=stride, padding=padding, clamp=op.clamp(at + 4), layout=layout
    )
    return op.add(layer, op[0])


def resize(method: ResizeMethod, op: NnapiOperation) -> Tensor:
    x, layout, aligned, half = op[0], op.layout(3), op.flag(4), op.flag(5)
    if aligned and half:
        raise ModelError("corners cannot be aligned with half-pixel centres")
    size = np.array([op.value(2), op.value(1)])
    if size.dtype.kind == "f":
        size = np.floor(size * np.array(_image_size(x.shape, layout), np.float32))
    centred: Coordinates = "half_pixel" if method == "bilinear" else "half_pixel_forward"
    layer = layers.Resize(
        method,
        (int(size[0]), int(size[1])),
        coordinates="align_corners" if aligned else centred if half else "asymmetric",
        rounding="round_prefer_ceil" if aligned else "floor",
        layout=layout,
    )
    # The layer would blend signed values as LiteRT does, at positions of only ten fraction bits.
    is_coarse = method == "bilinear" and x.info.dtype.kind == "i"
    return op.stored(op.add(layer, op.floats(0))) if is_coarse else op.add(layer, x)


def instance_normalization(op: NnapiOperation) -> Tensor:
    layer = layers.InstanceNormalization(epsilon=op.real(3), layout=op.layout(4))
    return op.add(layer, op[0], op[1], op[2])


CONVERTERS: dict[str, Converter] = {
    "AVERAGE_POOL_2D": partial(pooling, "average"),
    "CONV_2D": partial(convolution, False),
    "DEPTHWISE_CONV_2D": depthwise,
    "FULLY_CONNECTED": fully_connected,
    "GROUPED_CONV_2D": partial(convolution, True),
    "INSTANCE_NORMALIZATION": instance_normalization,
    "L2_POOL_2D": partial(pooling, "l2"),
    "MAX_POOL_2D": partial(pooling, "max"),
    "RESIZE_BILINEAR": partial(resize, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, "nearest"),
    "TRANSPOSE_CONV_2D": transpose_convolution,
}
