"""Operators that make tensors from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.builder.values import sizes_of
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Tensor

_CONSTANT_ATTRIBUTES = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def constant(op: OnnxOperation) -> Tensor:
    for name, dtype in _CONSTANT_ATTRIBUTES.items():
        if (value := op.get(name, None)) is not None:
            return Tensor.of(np.asarray(value, dtype))
    raise UnsupportedError("strings are unsupported")


def constant_of_shape(op: OnnxOperation) -> Tensor:
    value = np.reshape(op.get("value", np.float32(0)), ())
    return op.broadcast(Tensor.of(value), op.extents(0))


def shape(op: OnnxOperation) -> Tensor:
    return op.sizes(op[0].shape[op.get("start", 0) : op.get("end", None)])


def eye_like(op: OnnxOperation) -> Tensor:
    (rows, columns), named = op[0].shape, op.get("dtype", 0)
    dtype = dtype_of(named) if named else op[0].info.dtype
    diagonal = op.math("add", op.expanded(op.arange(rows), 1), op.get("k", 0))
    return op.cast(op.math("equal", diagonal, op.arange(columns)), dtype)


def range_(op: OnnxOperation) -> Tensor:
    op.choice("stash_type", 1)
    start, limit, delta = (op.reshaped(op[position], ()) for position in range(3))
    if delta.is_static and not op.scalar(2):
        raise ModelError("delta is 0")
    indices = op.arange(_count(op, start, limit, delta), start.info.dtype)
    return op.math("add", start, op.math("mul", indices, delta))


def _count(op: OnnxOperation, start: Tensor, limit: Tensor, delta: Tensor) -> int:
    """Returns the length of a Range, where possible without fixing its start and limit."""
    span = op.math("sub", limit, start)
    if span.info.is_float:
        if not (delta.is_static and op.scalar(2) == 1):
            return max(math.ceil((op.value(1) - op.value(0)).item() / op.scalar(2)), 0)
        count = op.cast(op.math("ceil", span), np.int64)
    else:
        count = op.math("neg", op.math("floor_div", op.math("neg", span), delta))
    return max(*sizes_of(op.network, count), 0)


CONVERTERS: dict[str, Converter] = {
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "EyeLike": eye_like,
    "Range": in_float32(range_),
    "Shape": shape,
    "Size": lambda op: op.size(op[0].info.size),
}
