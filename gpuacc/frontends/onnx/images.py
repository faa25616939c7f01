"""ONNX operators on NCHW images. One-dimensional signals run as images one pixel high."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Layer, Shape, Tensor
from gpuacc.layers.pooling import PoolingMethod
from gpuacc.layers.reduction import Reduction
from gpuacc.layers.resize import ROUNDINGS, Coordinates
from gpuacc.layers.spatial import NO_PADDING, Window, same_padding

_COORDINATES: dict[str, Coordinates] = {
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "half_pixel",
    "asymmetric": "asymmetric",
    "align_corners": "align_corners",
    "tf_half_pixel_for_nn": "half_pixel_forward",
}


def _as_image(op: OnnxOperation, x: Tensor) -> Tensor:
    if x.info.rank not in (3, 4):
        raise UnsupportedError(f"{x.info.rank - 2} spatial dimensions are unsupported")
    return op.reshaped(x, (*x.shape[:2], *_pair(x.shape[2:], 1)))


def _on_image(op: OnnxOperation, layer: Layer, *others: Tensor) -> Tensor:
    y = op.add(layer, _as_image(op, op[0]), *others)
    return y if op[0].info.rank == 4 else op.reshaped(y, (*y.shape[:2], y.shape[3]))


def _pair(values: tuple[Any, ...], fill: float) -> Any:
    return (fill,) * (2 - len(values)) + tuple(values)


def _window_options(op: OnnxOperation, size: Shape) -> dict[str, Any]:
    stride, dilation = _pair(op.get("strides", ()), 1), _pair(op.get("dilations", ()), 1)
    pads, mode = (
        op.get("pads", ()),
        op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    )
    half = len(pads) // 2
    padding = tuple(zip(_pair(pads[:half], 0), _pair(pads[half:], 0), strict=True))
    if mode.startswith("SAME"):
        image = _as_image(op, op[0]).shape[2:]
        padding = same_padding(image, Window(size, stride, dilation), mode == "SAME_LOWER")
    elif mode == "VALID":
        padding = NO_PADDING
    return {"stride": stride, "dilation": dilation, "padding": padding, "layout": "NCHW"}


def convolution(op: OnnxOperation) -> Tensor:
    if op.get("kernel_shape", op[1].shape[2:]) != op[1].shape[2:]:
        raise ModelError("kernel_shape differs from the shape of the weights")
    weights = _as_image(op, op[1])
    layer = layers.Convolution2d(
        groups=op.get("group", 1), **_window_options(op, weights.shape[2:])
    )
    return _on_image(op, layer, weights, *op.present(2))


def pooling(method: PoolingMethod, op: OnnxOperation) -> Tensor:
    op.ignore("storage_order")  # It orders the indices, and that output is refused.
    _as_image(op, op[0])
    size = _pair(op.get("kernel_shape"), 1)
    layer = layers.Pooling2d(
        method,
        size,
        count_padding=bool(op.get("count_include_pad", 0)),
        ceil_mode=bool(op.get("ceil_mode", 0)) and op.get("auto_pad", "NOTSET") == "NOTSET",
        **_window_options(op, size),
    )
    return _on_image(op, layer)


def global_pooling(operation: Reduction, op: OnnxOperation) -> Tensor:
    return op.add(layers.Reduce(operation, tuple(range(2, op[0].info.rank)), keep_dims=True), op[0])


def batch_normalization(op: OnnxOperation) -> Tensor:
    op.ignore("momentum")
    op.choice("training_mode", 0)
    op.choice("spatial", 1)
    layer = layers.BatchNormalization(epsilon=op.get("epsilon", 1e-5), axis=1)
    return op.add(layer, op[0], op[3], op[4], op[1], op[2])


def resize(op: OnnxOperation) -> Tensor:
    # These matter only in modes that are refused.
    op.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")
    op.choice("antialias", 0)
    op.choice("keep_aspect_ratio_policy", "stretch")
    is_linear = op.choice("mode", "nearest", "linear") == "linear"
    sizes, scales = _resized(op)
    if sizes[:2] != op[0].shape[:2] or any(scale != 1 for scale in scales[:2]):
        raise UnsupportedError("resizing the batch or the channels is unsupported")
    mode, rounding = "asymmetric", "floor"
    if op.opset >= 11:
        mode = op.choice("coordinate_transformation_mode", *_COORDINATES)
        rounding = op.choice("nearest_mode", "round_prefer_floor", *ROUNDINGS)
    elif not is_linear and min(scales) < 1:
        raise UnsupportedError("shrinking by nearest neighbour is undefined before opset 11")
    scales = scales[2:]
    if mode == "pytorch_half_pixel":  # A single output reads cell 0, as it does at scale 1.
        scales = tuple(1.0 if n == 1 else s for n, s in zip(sizes[2:], scales, strict=True))
    layer = layers.Resize(
        "bilinear" if is_linear else "nearest",
        _pair(sizes[2:], 1),
        coordinates=_COORDINATES[mode],
        rounding=rounding,
        scales=_pair(scales, 1),
        layout="NCHW",
    )
    return _on_image(op, layer)


def _resized(op: OnnxOperation) -> tuple[Shape, tuple[float, ...]]:
    """The output's shape and each axis's scale, from whichever of the two is given."""
    shape = np.array(op[0].shape, np.float32)
    axes = list(op.get("axes", range(len(shape))))
    sizes, scales = shape.copy(), np.ones_like(shape)
    if op.optional(3) and op[3].info.size:
        sizes[axes] = op.value(3)
        scales = sizes / shape
    else:
        scales[axes] = op.get("scales", None) or op.value(2 if op.opset >= 11 else 1)
        sizes = np.floor(shape * scales)
    return tuple(map(int, sizes)), tuple(scales.tolist())


CONVERTERS: dict[str, Converter] = {
    "AveragePool": partial(pooling, "average"),
    "BatchNormalization": batch_normalization,
    "Conv": convolution,
    "GlobalAveragePool": partial(global_pooling, "mean"),
    "GlobalMaxPool": partial(global_pooling, "max"),
    "MaxPool": partial(pooling, "max"),
    "Resize": resize,
    "Upsample": resize,
}
