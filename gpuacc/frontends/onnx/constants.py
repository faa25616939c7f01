"""Operators that make tensors from attributes and shapes."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.builder import arange
from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Tensor
from gpuacc.graph.evaluate import value_of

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
    return op.broadcast(Tensor.of(value), op.integers(0))


def shape(op: OnnxOperation) -> Tensor:
    return Tensor.of(np.array(op[0].shape[op.get("start", 0) : op.get("end", None)], np.int64))


def eye_like(op: OnnxOperation) -> Tensor:
    (rows, columns), named = op[0].shape, op.get("dtype", 0)
    dtype = dtype_of(named) if named else op[0].info.dtype
    return Tensor.of(np.eye(rows, columns, op.get("k", 0), dtype))


def range_(op: OnnxOperation) -> Tensor:
    op.choice("stash_type", 1)
    start, limit, delta = (op.reshaped(op[position], ()) for position in range(3))
    if start.info.is_float:
        count = math.ceil((op.value(1) - op.value(0)).item() / op.scalar(2))
    elif delta.is_static and not op.scalar(2):
        raise ModelError("delta is 0")
    else:  # Only the count decides the graph, so a range that moves along keeps its plan.
        backward = op.math("floor_div", op.math("sub", start, limit), delta)
        count = -value_of(op.network, backward).item()
    return op.math("add", start, op.math("mul", arange(count, start.info.dtype), delta))


CONVERTERS: dict[str, Converter] = {
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "EyeLike": eye_like,
    "Range": in_float32(range_),
    "Shape": shape,
    "Size": lambda op: Tensor.of(np.int64(op[0].info.size)),
}
