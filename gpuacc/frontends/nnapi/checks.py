"""Run-time checks for the data on which Android's CPU reference fails."""

from __future__ import annotations

import numpy as np

from gpuacc.frontends.nnapi.operation import NnapiOperation
from gpuacc.frontends.validation import (
    Check,
    column,
    derive,
    require_compared,
    require_indices,
    require_range,
    require_values,
)
from gpuacc.graph import Tensor
from gpuacc.layers import Cast, Comparison, ElementwiseBinary, ElementwiseUnary


def upright(op: NnapiOperation, position: int) -> None:
    """Requires x1 <= x2 and y1 <= y2 in an operand whose rows are boxes (x1, y1, x2, y2)."""
    boxes = op[position]
    for axis in (0, 1):
        low, high = (column(op, boxes, at, at + 1) for at in (axis, axis + 2))
        is_ordered = derive(op, Comparison("less_equal"), low, high)
        require_values(op, position, is_ordered, "a region is turned over")


def box_transform(op: NnapiOperation) -> None:
    upright(op, 0)
    require_range(op, 2, "an image's index", 0, op[3].shape[0])


def regions(op: NnapiOperation) -> None:
    shape, corners = op[0].shape, op.floats(1)
    height, width = shape[2:] if op.flag(len(op.operands) - 1) else shape[1:3]
    require_range(op, 2, "an image's index", 0, shape[0])
    upright(op, 1)
    require_compared(op, 1, "greater_equal", "a region is off its image")
    for at, length, stride in ((2, width, op.real(6)), (3, height, op.real(5))):
        if stride > 0:  # The converter refuses any other stride.
            scale = Tensor.of(1 / np.float32(stride))
            end = derive(op, ElementwiseBinary("mul"), column(op, corners, at, at + 1), scale)
            if op[1].info.dtype == np.float16:
                end = derive(op, Cast(np.float16), end)
            pixels = derive(op, Cast(np.int32), derive(op, ElementwiseUnary("ceil"), end))
            require_values(op, 1, pixels, "a region is off its image", 0, length + 1)


CHECKS: dict[str, Check] = {
    "AXIS_ALIGNED_BBOX_TRANSFORM": box_transform,
    "EMBEDDING_LOOKUP": lambda op: require_indices(op, 0, op[1].shape[0]),
    "GATHER": lambda op: require_indices(op, 2, op[0].shape[op.integer(1)]),
    "HEATMAP_MAX_KEYPOINT": lambda op: upright(op, 1),
    "ROI_ALIGN": regions,
    "ROI_POOLING": regions,
}
