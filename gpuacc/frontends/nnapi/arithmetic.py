"""Operations on elements, and along axes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation
from gpuacc.graph import Tensor
from gpuacc.layers.logic import COMPARISONS
from gpuacc.layers.reduction import Reduction

_SHORTEST_NORM = 1e-6


def arithmetic(operation: str, op: NnapiOperation) -> Tensor:
    if operation == "div" and op.output.dtype.kind == "i":
        operation = "floor_div"
    layer = layers.ElementwiseBinary(operation, clamp=op.clamp(2), output=op.output.quantization)
    return op.add(layer, op[0], op[1])


def binary(operation: str, op: NnapiOperation) -> Tensor:
    return op.add(layers.ElementwiseBinary(operation), op.stored(op[0]), op.stored(op[1]))


def unary(function: str, op: NnapiOperation) -> Tensor:
    return op.add(layers.ElementwiseUnary(function, output=op.output.quantization), op[0])


def activation(function: str, *parameters: float) -> Converter:
    return lambda op: op.add(
        layers.Activation(function, *parameters, output=op.output.quantization), op[0]
    )


def comparison(operation: str, op: NnapiOperation) -> Tensor:
    return op.add(layers.Comparison(operation), op[0], op[1])


def select(op: NnapiOperation) -> Tensor:
    return op.add(layers.Select(), op[0], op.stored(op[1]), op.stored(op[2]))


def cast(op: NnapiOperation) -> Tensor:
    """Converts CAST, which treats quantized values as plain numbers, and saturates."""
    x, y = op[0], op.output
    if y.quantization and x.info.dtype != y.dtype:
        x = op.add(layers.Cast(np.float32), x)
    return op.add(layers.Cast(y.dtype, y.quantization), x)


def reduction(operation: Reduction, op: NnapiOperation) -> Tensor:
    output = op.output.quantization if operation == "mean" else None
    layer = layers.Reduce(operation, op.integers(1), keep_dims=op.integer(2) > 0, output=output)
    return op.add(layer, op[0])


def l2_normalization(op: NnapiOperation) -> Tensor:
    layer = layers.L2Normalization(axis=op.integer(1, -1), epsilon=_SHORTEST_NORM**2)
    return op.stored(op.add(layer, op.floats(0)))


def local_response_normalization(op: NnapiOperation) -> Tensor:
    x, axis = op[0], op.integer(5, -1)
    if (radius := op.integer(1)) < 0:
        raise ModelError(f"the radius is {radius}, less than 0")
    size = 2 * min(radius, max(x.shape, default=0)) + 1
    bias, alpha, beta = map(op.real, (2, 3, 4))
    return op.add(
        layers.Normalization(size=size, axes=(axis,), bias=bias, alpha=alpha, beta=beta), x
    )


def batch_matmul(op: NnapiOperation) -> Tensor:
    output = op.output.quantization
    layer = layers.BatchMatMul(transpose_a=op.flag(2), transpose_b=op.flag(3), output=output)
    return op.add(layer, op[0], op[1])


CONVERTERS: dict[str, Converter] = {
    "ARGMAX": lambda op: op.add(layers.ArgMinMax("max", op.integer(1)), op[0]),
    "ARGMIN": lambda op: op.add(layers.ArgMinMax("min", op.integer(1)), op[0]),
    "BATCH_MATMUL": batch_matmul,
    "CAST": cast,
    "DEQUANTIZE": lambda op: op.add(layers.Dequantize(op.output.dtype), op[0]),
    "ELU": lambda op: activation("elu", op.real(1))(op),
    "HARD_SWISH": activation("hard_swish"),
    "L2_NORMALIZATION": l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": local_response_normalization,
    "LOGICAL_AND": lambda op: op.add(layers.LogicalBinary("and"), op[0], op[1]),
    "LOGICAL_NOT": partial(unary, "not"),
    "LOGICAL_OR": lambda op: op.add(layers.LogicalBinary("or"), op[0], op[1]),
    "LOGISTIC": activation("sigmoid"),
    "LOG_SOFTMAX": lambda op: op.add(layers.LogSoftmax(beta=op.real(1), axis=op.integer(2)), op[0]),
    "MAXIMUM": partial(binary, "max"),
    "MEAN": partial(reduction, "mean"),
    "MINIMUM": partial(binary, "min"),
    "POW": partial(binary, "pow"),
    "PRELU": lambda op: op.add(layers.Prelu(output=op.output.quantization), op[0], op[1]),
    "QUANTIZE": lambda op: op.stored(op[0]),
    "REDUCE_ALL": partial(reduction, "all"),
    "REDUCE_ANY": partial(reduction, "any"),
    "REDUCE_MAX": partial(reduction, "max"),
    "REDUCE_MIN": partial(reduction, "min"),
    "REDUCE_PROD": partial(reduction, "prod"),
    "REDUCE_SUM": partial(reduction, "sum"),
    "RELU": activation("clamp", 0, math.inf),
    "RELU1": activation("clamp", -1, 1),
    "RELU6": activation("clamp", 0, 6),
    "SELECT": select,
    "SOFTMAX": lambda op: op.add(layers.Softmax(beta=op.real(1), axis=op.integer(2, -1)), op[0]),
    "TANH": activation("tanh"),
    "TOPK_V2": lambda op: op.add_all(layers.TopK(op.integer(1)), op[0]),
    **{name.upper(): partial(arithmetic, name) for name in ("add", "sub", "mul", "div")},
    **{name.upper(): partial(comparison, name) for name in COMPARISONS},
    **{
        name.upper(): partial(unary, name)
        for name in ("abs", "exp", "floor", "log", "neg", "rsqrt", "sin", "sqrt")
    },
}
