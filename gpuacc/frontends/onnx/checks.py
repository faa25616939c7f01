"""Run-time checks for the data on which ONNX Runtime stops with an error."""

from __future__ import annotations

import numpy as np

from gpuacc.frontends.onnx.operation import OnnxOperation
from gpuacc.frontends.validation import (
    UNBOUNDED,
    Check,
    column,
    derive,
    require_compared,
    require_coordinates,
    require_divisor,
    require_indices,
    require_range,
)
from gpuacc.layers import Cast


def along_axis(op: OnnxOperation) -> None:
    require_indices(op, 1, op[0].shape[op.axis(0)], from_end=True)


def gather_nd(op: OnnxOperation) -> None:
    require_coordinates(op, 1, op[0].shape[op.get("batch_dims", 0) :], from_end=True)


def cache_starts(op: OnnxOperation) -> None:
    axis, is_circular = op.axis(-2), op.get("mode", "linear") == "circular"
    room = op[0].shape[axis] - op[1].shape[axis]
    require_range(op, 2, "a write index", 0, UNBOUNDED if is_circular else room + 1)


def lengths(op: OnnxOperation, position: int, steps: int) -> None:
    require_range(op, position, "a sequence's length", 0, steps + 1)


def recurrent(op: OnnxOperation) -> None:
    lengths(op, 4, op[0].shape[op.get("layout", 0)])


def roi_pooling(op: OnnxOperation) -> None:
    images = derive(op, Cast(np.int32), column(op, op[1], 0, 1))
    require_range(op, 1, "an image's index", 0, op[0].shape[0], images)


def token_counts(op: OnnxOperation, position: int) -> None:
    if (mask := op.optional(position)) and mask.info.rank == 1:
        require_range(op, position, "a count of tokens", 0, UNBOUNDED)


def key_counts(op: OnnxOperation) -> None:
    if op.optional(6):
        require_range(op, 6, "a count of keys", 0, op[1].shape[-2] + 1)


def range_(op: OnnxOperation) -> None:
    if not op[2].is_static:
        require_compared(op, 2, "not_equal", "delta is zero")


CHECKS: dict[str, Check] = {
    **dict.fromkeys(("Gather", "GatherElements", "Scatter", "ScatterElements"), along_axis),
    **dict.fromkeys(("GRU", "LSTM", "RNN", "com.microsoft.DynamicQuantizeLSTM"), recurrent),
    "Attention": key_counts,
    "Div": require_divisor,
    "GatherND": gather_nd,
    "MaxRoiPool": roi_pooling,
    "Mod": require_divisor,
    "Range": range_,
    "ReverseSequence": lambda op: lengths(op, 1, op[0].shape[op.get("time_axis", 0)]),
    "RoiAlign": lambda op: require_range(op, 2, "an image's index", 0, op[0].shape[0]),
    "RotaryEmbedding": lambda op: require_indices(op, 3, op[1].shape[0]),
    "ScatterND": lambda op: require_coordinates(op, 1, op[0].shape, from_end=True),
    "TensorScatter": cache_starts,
    "com.microsoft.Attention": lambda op: token_counts(op, 3),
    "com.microsoft.QAttention": lambda op: token_counts(op, 5),
}
