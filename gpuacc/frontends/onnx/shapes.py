"""ONNX operators that make constants, or move elements without computing."""

from __future__ import annotations

import math

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor

_CONSTANT_ATTRIBUTES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def constant(op: OnnxOperation) -> Tensor:
    for name, dtype in _CONSTANT_ATTRIBUTES.items():
        if (value := op.get(name, None)) is not None:
            return Tensor.of(np.asarray(value, dtype))
    raise UnsupportedError("strings and sparse values are unsupported")


def shape(op: OnnxOperation) -> Tensor:
    return Tensor.of(np.array(op[0].shape[op.get("start", 0) : op.get("end", None)], np.int64))


def dropout(op: OnnxOperation) -> list[Tensor]:
    op.ignore("ratio", "seed")
    if op.optional(2) and op.value(2):
        raise UnsupportedError("training mode is unsupported")
    mask = np.ones((), bool if op.opset >= 10 else op[0].info.dtype)
    return [op[0], Tensor.of(np.broadcast_to(mask, op[0].shape))]


def reshape(op: OnnxOperation) -> Tensor:
    x, copies_zeros = op[0], not op.get("allowzero", 0)
    wanted = [x.shape[i] if n == 0 and copies_zeros else n for i, n in enumerate(op.integers(1))]
    return op.reshaped(x, wanted)


def flatten(op: OnnxOperation) -> Tensor:
    x, axis = op[0], op.get("axis", 1)
    return op.reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(op: OnnxOperation) -> Tensor:
    return op.reshaped(op[0], np.squeeze(np.broadcast_to(0, op[0].shape), op.axes() or None).shape)


def unsqueeze(op: OnnxOperation) -> Tensor:
    return op.reshaped(
        op[0], np.expand_dims(np.broadcast_to(0, op[0].shape), op.axes() or ()).shape
    )


def transpose(op: OnnxOperation) -> Tensor:
    return op.add(layers.Transpose(op.get("perm", tuple(range(op[0].info.rank))[::-1])), op[0])


def pad(op: OnnxOperation) -> Tensor:
    pads = op.integers(1) if op.opset >= 11 else op.get("pads")
    value = op.value(2).item() if op.optional(2) and op[2].info.size else op.get("value", 0)
    if min(pads, default=0) < 0:
        raise UnsupportedError("negative pads are unsupported")
    widths = np.zeros((op[0].info.rank, 2), np.int64)
    widths[list(op.axes(3) or range(len(widths)))] = np.reshape(pads, (2, -1)).T
    mode = op.choice("mode", "constant", "edge", "reflect", "wrap")
    return op.add(
        layers.Pad(tuple((a, b) for a, b in widths.tolist()), mode=mode, value=value), op[0]
    )


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda op: op.add(layers.Concat(op.get("axis")), *op.present()),
    "Constant": constant,
    "Dropout": dropout,
    "Flatten": flatten,
    "Identity": lambda op: op[0],
    "Pad": pad,
    "Reshape": reshape,
    "Shape": shape,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
