"""Pooling, resizing, and the operators that move pixels between space, batch and depth."""

from __future__ import annotations

from functools import partial
from typing import Any

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation
from gpuacc.graph import Shape, Tensor
from gpuacc.layers.pooling import PoolingMethod
from gpuacc.layers.resize import Coordinates, ResizeMethod
from gpuacc.layers.shuffles import BatchBlocks
from gpuacc.layers.spatial import Pair, Window, same_padding


def same_margins(size: int, span: int, stride: int) -> Pair:
    return same_padding((size, 1), Window((span, 1), (stride, 1)))[0]


def padding(op: TfliteOperation, window: Shape, stride: Shape, dilation: Shape) -> Any:
    """(before, after) for each spatial axis of the first input."""
    axes = zip(op[0].shape[1:-1], window, stride, dilation, strict=True)
    return tuple(
        same_margins(size, (taps - 1) * step + 1, jump) if op.pads_to_same else (0, 0)
        for size, taps, jump, step in axes
    )


def pooling(method: PoolingMethod, op: TfliteOperation) -> Tensor:
    size = op.options.get("FilterHeight"), op.options.get("FilterWidth")
    margins = padding(op, size, op.stride, (1, 1))
    layer = layers.Pooling2d(method, size, stride=op.stride, padding=margins, clamp=op.clamp)
    return op.add(layer, op.copied(0))


def resize(method: ResizeMethod, op: TfliteOperation) -> Tensor:
    aligned, half = op.options.get("AlignCorners"), op.options.get("HalfPixelCenters")
    if aligned and half:
        raise UnsupportedError("unsupported options AlignCorners and HalfPixelCenters together")
    centred: Coordinates = "half_pixel" if method == "bilinear" else "half_pixel_forward"
    height, width = op.integers(1)
    layer = layers.Resize(
        method,
        (height, width),
        coordinates="align_corners" if aligned else centred if half else "asymmetric",
        rounding="round_prefer_ceil" if aligned else "floor",
    )
    return op.add(layer, op[0])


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
