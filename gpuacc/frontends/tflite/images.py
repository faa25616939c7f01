"""Pooling, resizing, and the operators that move pixels between space, batch and depth."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation, counting
from gpuacc.graph import Quantization, Shape, Tensor
from gpuacc.layers.pooling import PoolingMethod
from gpuacc.layers.resize import Coordinates, ResizeMethod
from gpuacc.layers.shuffles import BatchBlocks
from gpuacc.layers.spatial import Pair, Window, same_padding
from gpuacc.quant.fixed_point import round_away


def same_margins(size: int, span: int, stride: int) -> Pair:
    return same_padding((size, 1), Window((span, 1), (stride, 1)))[0]


def padding(op: TfliteOperation, window: Shape, stride: Shape, dilation: Shape) -> Any:
    """Returns the (before, after) padding of each spatial axis of the first input."""
    axes = zip(op[0].shape[1:-1], window, stride, dilation, strict=True)
    return tuple(
        same_margins(size, (taps - 1) * step + 1, jump) if op.pads_to_same else (0, 0)
        for size, taps, jump, step in axes
    )


def _as_quantized(op: TfliteOperation) -> Tensor:
    """Labels 8-bit and 16-bit integer pixels as quantized, as LiteRT treats them."""
    is_narrow = op[0].info.dtype in (np.uint8, np.int8, np.int16)
    return op.relabelled(op[0], op.output.quantization or Quantization(1)) if is_narrow else op[0]


def pooling(method: PoolingMethod, op: TfliteOperation) -> Tensor:
    size = op.options.get("FilterHeight"), op.options.get("FilterWidth")
    margins = padding(op, size, op.stride, (1, 1))
    layer = layers.Pooling2d(method, size, stride=op.stride, padding=margins, clamp=op.clamp)
    return op.add(layer, _as_quantized(op))


def _nearest_by_both_rules(op: TfliteOperation) -> Tensor:
    """Resizes to nearest with both aligned corners and half-pixel centres, as TFLite allows."""
    x = op[0]
    for axis, size in enumerate(op.integers(1), 1):
        have = x.shape[axis]
        step = np.float32(have - 1) / np.float32(size - 1) if size > 1 else np.float32(have)
        sources = round_away((counting(size, np.float32) + 0.5) * step)
        x = op.add(layers.Gather(axis), x, Tensor.of(sources.clip(0, have - 1).astype(np.int32)))
    return x


def resize(method: ResizeMethod, op: TfliteOperation) -> Tensor:
    aligned, half = op.options.get("AlignCorners"), op.options.get("HalfPixelCenters")
    if aligned and half and method == "nearest":
        return _nearest_by_both_rules(op)
    if aligned and half:
        raise UnsupportedError("unsupported options AlignCorners and HalfPixelCenters together")
    centred: Coordinates = "half_pixel" if method == "bilinear" else "half_pixel_forward"
    height, width = op.extents(1)
    layer = layers.Resize(
        method,
        (height, width),
        coordinates="align_corners" if aligned else centred if half else "asymmetric",
        rounding="round_prefer_ceil" if aligned else "floor",
    )
    return op.add(layer, _as_quantized(op))


def batch_blocks(layer: type[BatchBlocks], op: TfliteOperation) -> Tensor:
    return op.add(layer(op.integers(1), op.value(2).tolist()), op.copied(0))


def local_response(op: TfliteOperation) -> Tensor:
    radius, bias, alpha, beta = map(op.options.get, ("Radius", "Bias", "Alpha", "Beta"))
    size = 2 * min(radius, op[0].shape[-1]) + 1
    return op.add(layers.Normalization(size=size, alpha=alpha, beta=beta, bias=bias), op[0])


CONVERTERS: dict[str, Converter] = {
    "AVERAGE_POOL_2D": partial(pooling, "average"),
    "BATCH_TO_SPACE_ND": partial(batch_blocks, layers.BatchToSpaceNd),
    "DEPTH_TO_SPACE": lambda op: op.add(layers.DepthToSpace(op.options.get("BlockSize")), op[0]),
    "L2_POOL_2D": partial(pooling, "l2"),
    "LOCAL_RESPONSE_NORMALIZATION": local_response,
    "MAX_POOL_2D": partial(pooling, "max"),
    "RESIZE_BILINEAR": partial(resize, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, "nearest"),
    "SPACE_TO_BATCH_ND": partial(batch_blocks, layers.SpaceToBatchNd),
    "SPACE_TO_DEPTH": lambda op: op.add(layers.SpaceToDepth(op.options.get("BlockSize")), op[0]),
}
