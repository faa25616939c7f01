"""Elementwise operators."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from gpuacc import layers
from gpuacc.frontends.tflite.conversions import rescaled
from gpuacc.frontends.tflite.operation import CLAMPS, Converter, TfliteOperation
from gpuacc.graph import Quantization, Tensor
from gpuacc.layers.logic import COMPARISONS
from gpuacc.quant.interpolated import power_of_two

_FUNCTIONS = (
    "abs",
    "ceil",
    "cos",
    "exp",
    "floor",
    "log",
    "neg",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sqrt",
)


def arithmetic(operation: str, op: TfliteOperation) -> Tensor:
    layer = layers.ElementwiseBinary(operation, clamp=op.clamp, output=op.output.quantization)
    return op.add(layer, op[0], op[1])


def add_or_subtract(operation: str, op: TfliteOperation) -> Tensor:
    """Converts ADD or SUB. With int16 scales that are powers of two, operands are only shifted."""
    is_asked = op.options.get("PotScaleInt16", False) and op.output.type_name == "QSymmS16"
    infos = (op[0].info, op[1].info, op.output)
    exponents = [power_of_two(info.qparams.scale) for info in infos] if is_asked else [None]
    if None in exponents:
        return arithmetic(operation, op)
    *own, wanted = (2.0**exponent for exponent in exponents if exponent is not None)
    # A bit of headroom makes the first of the two roundings exact.
    shifted = (rescaled(op, op[i], 1, scale / 2, wanted) for i, scale in enumerate(own))
    operands = (op.cast(tensor, np.int16, op.output.qparams) for tensor in shifted)
    return op.add(layers.ElementwiseBinary(operation, clamp=op.clamp), *operands)


def plain(operation: str, op: TfliteOperation) -> Tensor:
    """Applies an operation to the stored values, ignoring their quantization."""
    return op.math(operation, op.relabelled(op[0], None), op.relabelled(op[1], None))


def extremum(operation: str, op: TfliteOperation) -> Tensor:
    return op.math(operation, op.copied(0), op.copied(1))


def shift_right(op: TfliteOperation) -> Tensor:
    """Converts RIGHT_SHIFT, clamping the count to the width of the type."""
    widest = 8 * op[0].info.dtype.itemsize - 1
    return op.math("shift_right", op[0], op.math("min", op.math("max", op[1], 0), widest))


def squared_difference(op: TfliteOperation) -> Tensor:
    if not op.output.quantization:
        difference = op.math("sub", op[0], op[1])
        return op.math("mul", difference, difference)
    common = 2 * max(op[i].info.qparams.scale for i in (0, 1))
    a, b = (rescaled(op, op[i], 7, op[i].info.qparams.scale, common) for i in (0, 1))
    difference = op.cast(op.math("sub", a, b), np.int16, Quantization(common / 2**7))
    product = layers.ElementwiseBinary("mul", output=Quantization(op.output.qparams.scale))
    return op.add(
        layers.Quantize(op.output.dtype, op.output.qparams), op.add(product, difference, difference)
    )


def comparison(operation: str, op: TfliteOperation) -> Tensor:
    """Converts a comparison as LiteRT computes it.

    8-bit tensors are compared as real values rounded to 1/256. int16 tensors are first brought to
    twice the larger of their scales.
    """
    a, b = op[0], op[1]
    if a.info.quantization and b.info.quantization:
        twice_larger = 2 * max(a.info.qparams.scale, b.info.qparams.scale)
        headroom, unit = (14, twice_larger) if a.info.dtype == np.int16 else (8, 1.0)
        a, b = (rescaled(op, x, headroom, x.info.qparams.scale, unit) for x in (a, b))
    return op.math(operation, a, b)


def select(op: TfliteOperation, condition: Tensor) -> Tensor:
    return op.add(layers.Select(), condition, op.copied(1), op.copied(2))


def select_rows(op: TfliteOperation) -> Tensor:
    """Converts SELECT. Unlike in SELECT_V2, a condition of rank 1 goes along the first axis."""
    rank = op[1].info.rank
    is_rows = op[0].info.rank == 1 and rank > 1
    return select(op, op.reshaped(op[0], (-1,) + (1,) * (rank - 1)) if is_rows else op[0])


def activation(function: str, *parameters: float) -> Converter:
    return lambda op: op.add(
        layers.Activation(function, *parameters, output=op.output.quantization), op[0]
    )


def unary(function: str, op: TfliteOperation) -> Tensor:
    if function == "neg":
        return op.add(layers.ElementwiseUnary(function), op.relabelled(op[0], None))
    return op.add(layers.ElementwiseUnary(function, output=op.output.quantization), op[0])


CONVERTERS: dict[str, Converter] = {
    "ADD": partial(add_or_subtract, "add"),
    "ADD_N": lambda op: reduce(partial(op.math, "add"), op.present()),
    "ATAN2": partial(plain, "atan2"),
    "BITWISE_XOR": partial(plain, "xor"),
    "DIV": partial(arithmetic, "div"),
    "ELU": activation("elu"),
    "FLOOR_DIV": partial(plain, "floor_div"),
    "FLOOR_MOD": partial(plain, "floor_mod"),
    "GELU": lambda op: activation("gelu_tanh" if op.options.get("Approximate") else "gelu")(op),
    "HARD_SWISH": activation("hard_swish"),
    "LEAKY_RELU": lambda op: activation("leaky_relu", op.options.get("Alpha"))(op),
    "LOGICAL_AND": lambda op: op.add(layers.LogicalBinary("and"), op[0], op[1]),
    "LOGICAL_NOT": partial(unary, "not"),
    "LOGICAL_OR": lambda op: op.add(layers.LogicalBinary("or"), op[0], op[1]),
    "LOGISTIC": activation("sigmoid"),
    "MAXIMUM": partial(extremum, "max"),
    "MINIMUM": partial(extremum, "min"),
    "MUL": partial(arithmetic, "mul"),
    "POW": partial(plain, "pow"),
    "PRELU": lambda op: op.add(layers.Prelu(output=op.output.quantization), op[0], op[1]),
    "RIGHT_SHIFT": shift_right,
    "SELECT": select_rows,
    "SELECT_V2": lambda op: select(op, op[0]),
    "SQUARE": activation("square"),
    "SQUARED_DIFFERENCE": squared_difference,
    "SUB": partial(add_or_subtract, "sub"),
    "TANH": activation("tanh"),
    **{name.upper(): partial(unary, name) for name in _FUNCTIONS},
    **{name.upper(): partial(comparison, name) for name in COMPARISONS},
    **{name: activation("clamp", *bounds) for name, bounds in CLAMPS.items() if name != "NONE"},
}
