"""Elementwise operators."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.idioms import subtract, where
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Tensor

_UNARY = {
    name: name.lower()
    for name in (
        *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
        *("Exp", "Expm1", "Floor", "Log", "Log1p", "Neg", "Not", "Reciprocal", "Round", "Sigmoid"),
        *("Sign", "Sin", "Sinh", "Softplus", "Sqrt", "Tan", "Tanh"),
    )
} | {"BitwiseNot": "not", "HardSwish": "hard_swish"}
_BINARY = {
    name: name.lower()
    for name in ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Xor")
} | {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_SIMPLE_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def unary(name: str, op: OnnxOperation) -> Tensor:
    return op.math(name, op[0])


def binary(name: str, op: OnnxOperation) -> Tensor:
    return op.math(name, op[0], op[1])


def variadic(name: str, op: OnnxOperation) -> Tensor:
    return reduce(partial(op.math, name), op.present(1), op[0])


def activation(function: str, **attributes: float) -> Converter:
    """Returns an activation's converter. `attributes` name alpha and beta, with their defaults."""

    def convert(op: OnnxOperation) -> Tensor:
        parameters = [op.get(name, default) for name, default in attributes.items()]
        return op.add(layers.Activation(function, *parameters), op[0])

    return convert


def gelu(op: OnnxOperation) -> Tensor:
    is_tanh = op.choice("approximate", "none", "tanh") == "tanh"
    return op.math("gelu_tanh" if is_tanh else "gelu", op[0])


def relu(op: OnnxOperation) -> Tensor:
    return op.math("relu", op[0]) if op[0].info.is_float else op.math("max", op[0], 0)


def clip(op: OnnxOperation) -> Tensor:
    x = op[0]
    if x.info.is_float and all(bound.is_static for bound in op.present(1)):
        low, high = op.get("min", -math.inf), op.get("max", math.inf)
        return op.clamped(x, op.scalar(1, low), op.scalar(2, high))
    for operation, bound in (("max", op.filled(1)), ("min", op.filled(2))):
        if bound:
            x = op.math(operation, x, op.reshaped(bound, ()))
    return x


def thresholded_relu(op: OnnxOperation) -> Tensor:
    return op.where(op.math("greater", op[0], op.get("alpha", 1)), op[0], 0)


def shrink(op: OnnxOperation) -> Tensor | None:
    """Converts Shrink on integers, for which ONNX's function body would round the attributes."""
    x, bias, bound = op[0], op.get("bias", 0), op.get("lambd", 0.5)
    if x.info.is_float:
        return None
    real = op.cast(x, np.float32)

    def shifted(by: float) -> Tensor:
        """Returns x + by, rounded toward zero. It adds integers, which keep more digits."""
        below = op.math("add", x, math.floor(by))
        is_negative = op.math("less", real, -by)
        return op.math("add", below, op.cast(is_negative, x.info.dtype)) if by % 1 else below

    upper = op.where(op.math("greater", real, bound), shifted(-bias), 0)
    return op.where(op.math("less", real, -bound), shifted(bias), upper)


def power(op: OnnxOperation) -> Tensor:
    x, exponent = op[0], op[1]
    is_number = exponent.is_static and exponent.info.size == 1 and exponent.info.rank <= x.info.rank
    if x.info.is_float and is_number and op.scalar(1) in _SIMPLE_POWERS:
        return op.math(_SIMPLE_POWERS[op.scalar(1)], x)
    common = np.dtype(np.float64) if exponent.info.is_float > x.info.is_float else x.info.dtype
    return op.cast(op.math("pow", op.cast(x, common), op.cast(exponent, common)), x.info.dtype)


def is_infinite(op: OnnxOperation) -> Tensor:
    x = op[0]
    # Nothing equals NaN, so that stands for a sign that is not to be detected.
    high = math.inf if op.get("detect_positive", 1) else math.nan
    low = -math.inf if op.get("detect_negative", 1) else math.nan
    return op.math("or", op.math("equal", x, high), op.math("equal", x, low))


def cast(op: OnnxOperation) -> Tensor:
    op.ignore("saturate", "round_mode")  # These apply only to 8-bit floats, which are refused.
    dtype = op[1].info.dtype if op.optional(1) else dtype_of(op.get("to"))
    return op[0] if op[0].info.dtype == dtype else op.rounded(op[0], dtype)


def bit_cast(op: OnnxOperation) -> Tensor:
    x, dtype = op[0], dtype_of(op.get("to"))
    if dtype.itemsize != x.info.dtype.itemsize:
        raise ModelError(f"{x.info.dtype} and {dtype} differ in size")
    if dtype == x.info.dtype or {dtype.kind, x.info.dtype.kind} <= set("biu"):
        return op.cast(x, dtype)
    if dtype.itemsize < 4:
        raise UnsupportedError("the bits of 16-bit floats are unsupported")
    return op.add(layers.Bitcast(dtype), x)


def shift(op: OnnxOperation) -> Tensor:
    op.get("direction")
    return binary(f"shift_{op.choice('direction', 'LEFT', 'RIGHT').lower()}", op)


CONVERTERS: dict[str, Converter] = {
    **{kind: partial(unary, name) for kind, name in _UNARY.items()},
    **{kind: partial(binary, name) for kind, name in _BINARY.items()},
    "BitCast": bit_cast,
    "BitShift": shift,
    "Cast": cast,
    "CastLike": cast,
    "Clip": clip,
    "Elu": activation("elu", alpha=1.0),
    "Gelu": gelu,
    "HardSigmoid": activation("hard_sigmoid", alpha=0.2, beta=0.5),
    "IsInf": is_infinite,
    "IsNaN": lambda op: op.math("not_equal", op[0], op[0]),
    "LeakyRelu": activation("leaky_relu", alpha=0.01),
    "Max": partial(variadic, "max"),
    "Mean": in_float32(lambda op: op.math("div", variadic("add", op), len(op.present()))),
    "Min": partial(variadic, "min"),
    "Mod": lambda op: binary("fmod" if op.choice("fmod", 0, 1) else "floor_mod", op),
    "Pow": power,
    "PRelu": lambda op: op.add(layers.Prelu(), op[0], op[1]),
    "Relu": relu,
    "Shrink": shrink,
    "Sub": subtract,
    "Sum": partial(variadic, "add"),
    "ThresholdedRelu": thresholded_relu,
    "Where": where,
}
