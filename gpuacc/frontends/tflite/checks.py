"""Run-time checks for the data on which LiteRT stops with an error."""

from __future__ import annotations

from functools import partial

import numpy as np

from gpuacc.frontends.tflite.operation import TfliteOperation
from gpuacc.frontends.validation import (
    UNBOUNDED,
    Check,
    derive,
    require_compared,
    require_coordinates,
    require_divisor,
    require_indices,
    require_range,
    require_values,
)
from gpuacc.layers import Concat, ElementwiseBinary, StridedSlice


def sparse_embedding_lookup(op: TfliteOperation) -> None:
    require_indices(op, 0, op[4].shape[0])
    require_coordinates(op, 1, op.integers(2)[:-1])


def sparse_to_dense(op: TfliteOperation) -> None:
    shape = op.integers(1)
    if len(shape) == 1:
        require_indices(op, 0, shape[0])
    else:
        require_coordinates(op, 0, shape)


def sorted_segments(op: TfliteOperation) -> None:
    """Requires segment ids to start at 0 and to rise by 0 or 1."""
    ids = op[1]
    first = derive(op, StridedSlice.along(0, 1, 0, 1), ids)
    earlier = derive(op, StridedSlice.along(0, 1, 0, -1), ids)
    steps = derive(op, ElementwiseBinary("sub"), ids, derive(op, Concat(0), first, earlier))
    require_values(op, 1, first, "the first segment is not 0", 0, 1)
    require_values(op, 1, steps, "the segments do not rise in steps of 0 or 1", 0, 2)


def unsorted_segments(op: TfliteOperation) -> None:
    """Requires segment ids to be below the count. A negative id is valid, and drops its element."""
    ids = derive(op, ElementwiseBinary("max"), op[1], op.like(op[1], -1))
    require_values(op, 1, ids, "a segment is out of range", -1, op.integer(2))


def reverse_sequence(op: TfliteOperation) -> None:
    steps = op[0].shape[op.options.get("SeqDim")]
    require_range(op, 1, "a sequence's length", -UNBOUNDED, steps + 1)


def root(op: TfliteOperation) -> None:
    if op[0].info.quantization:
        require_compared(op, 0, "greater_equal", "a value under a root is negative")


def power(op: TfliteOperation) -> None:
    if op[1].info.dtype == np.int32:
        require_compared(op, 1, "greater_equal", "an integer's exponent is negative")


CHECKS: dict[str, Check] = {
    **{f"UNSORTED_SEGMENT_{name}": unsorted_segments for name in ("MAX", "MIN", "PROD", "SUM")},
    "DIV": require_divisor,
    "EMBEDDING_LOOKUP": lambda op: require_indices(op, 0, op[1].shape[0]),
    "EMBEDDING_LOOKUP_SPARSE": sparse_embedding_lookup,
    "FLOOR_DIV": partial(require_divisor, floats_too=True),
    "FLOOR_MOD": require_divisor,
    "GATHER": lambda op: require_indices(op, 1, op[0].shape[op.options.get("Axis")]),
    "GATHER_ND": lambda op: require_coordinates(op, 1, op[0].shape),
    "POW": power,
    "REVERSE_SEQUENCE": reverse_sequence,
    "RSQRT": root,
    "SCATTER_ND": lambda op: require_coordinates(op, 0, op.integers(2)),
    "SEGMENT_SUM": sorted_segments,
    "SPARSE_TO_DENSE": sparse_to_dense,
    "SQRT": root,
}
