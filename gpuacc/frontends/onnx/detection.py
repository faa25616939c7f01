"""Operators on boxes."""

from __future__ import annotations

import math

import numpy as np

from gpuacc import layers
from gpuacc.builder.values import sizes_of
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor


def non_max_suppression(op: OnnxOperation) -> Tensor:
    layer = layers.NonMaxSuppression(
        limit=max(int(op.scalar(2, 0)), 0),
        overlap=op.scalar(3, 0.0),
        threshold=op.scalar(4, -math.inf),
        centred=bool(op.choice("center_point_box", 0, 1)),
    )
    if not 0 <= layer.overlap <= 1:
        raise ModelError(f"iou_threshold {layer.overlap} is not from 0 to 1")
    rows, _, count = op.add_all(layer, op[0], op[1])
    return op.cast(op.sliced(rows, 0, slice(*sizes_of(op.network, count))), np.int64)


def roi_align(op: OnnxOperation) -> Tensor:
    modes = ("half_pixel", "output_half_pixel")
    coordinates = op.choice(
        "coordinate_transformation_mode", *modes[:: 1 if op.opset >= 16 else -1]
    )
    layer = layers.RoiAlign(
        (op.get("output_height", 1), op.get("output_width", 1)),
        scale=(op.get("spatial_scale", 1.0),) * 2,
        method="max" if op.choice("mode", "avg", "max") == "max" else "average",
        samples=(op.get("sampling_ratio", 0),) * 2,
        half_pixel=coordinates == "half_pixel",
        layout="NCHW",
    )
    return op.add(layer, op[0], op[1], op[2])


def roi_pooling(op: OnnxOperation) -> Tensor:
    scale = (op.get("spatial_scale", 1.0),) * 2
    layer = layers.RoiPooling(op.get("pooled_shape"), scale=scale, layout="NCHW")
    images = op.cast(op.taken(op[1], 1, 0), np.int32)
    return op.add(layer, op[0], op.sliced(op[1], 1, slice(1, None)), images)


CONVERTERS: dict[str, Converter] = {
    "MaxRoiPool": roi_pooling,
    "NonMaxSuppression": non_max_suppression,
    "RoiAlign": roi_align,
}
