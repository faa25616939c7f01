"""Operators whose output's size depends on the data. Only that size decides the graph."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.builder.selection import coordinates, distinct, places
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor


def non_zero(op: OnnxOperation) -> Tensor:
    return coordinates(op, op[0], np.int64)


def compress(op: OnnxOperation) -> Tensor:
    x, axis = _with_axis(op)
    return op.gather(x, places(op, op.sliced(op[1], 0, slice(x.shape[axis]))), axis)


def unique(op: OnnxOperation) -> list[Tensor]:
    x, axis = _with_axis(op)
    count, size = x.shape[axis], math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    if not count:
        return [x, *[op.arange(0)] * 3]
    items = op.reshaped(op.moved(x, axis, 0), (count, size))
    found = distinct(op, items, bool(op.get("sorted", 1)))
    return [op.gather(x, found[0], axis), *(op.cast(part, np.int64) for part in found)]


def _with_axis(op: OnnxOperation) -> tuple[Tensor, int]:
    """Returns the input and its axis. Without an `axis` attribute, the input is flattened."""
    if op.get("axis", None) is None:
        return op.reshaped(op[0], (op[0].info.size,)), 0
    return op[0], op.axis()


CONVERTERS: dict[str, Converter] = {"Compress": compress, "NonZero": non_zero, "Unique": unique}
