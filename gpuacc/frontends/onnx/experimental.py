"""Operators that left ONNX in opset 10, but are in old models and still run in ONNX Runtime."""

from __future__ import annotations

import numpy as np

from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Tensor


def affine(op: OnnxOperation) -> Tensor:
    return op.math("add", op.math("mul", op[0], op.get("alpha", 1)), op.get("beta", 0))


def scaled(function: str) -> Converter:
    def convert(op: OnnxOperation) -> Tensor:
        inner = op.math(function, op.math("mul", op[0], op.get("beta")))
        return op.math("mul", inner, op.get("alpha"))

    return in_float32(convert)


def image_scaler(op: OnnxOperation) -> Tensor:
    bias = Tensor.of(np.array(op.get("bias", (0,)), op[0].info.dtype))
    return op.math("add", op.math("mul", op[0], op.get("scale", 1)), op.along(bias, 1, op[0]))


def crop(op: OnnxOperation) -> Tensor:
    x, (left, top, right, bottom), size = op[0], op.get("border"), op.get("scale", ())
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        x = op.sliced(x, axis, slice(before, before + size[axis - 2] if size else -after or None))
    return x


CONVERTERS: dict[str, Converter] = {
    "Affine": in_float32(affine),
    "Crop": crop,
    "DynamicSlice": lambda op: op.applied("Slice", op.operands, 10),
    "ImageScaler": in_float32(image_scaler),
    "ParametricSoftplus": scaled("softplus"),
    "Scale": lambda op: op.math("mul", op[0], op.get("scale", 1)),
    "ScaledTanh": scaled("tanh"),
}
