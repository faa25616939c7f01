"""Recognizes functions that exporters write as several operators, which lose accuracy.

They are recognized here and not in a pass, so that CpuRef gives the same answer as the kernels.
"""

from __future__ import annotations

from gpuacc import layers
from gpuacc.frontends.onnx.operation import OnnxOperation
from gpuacc.graph import Layer, Tensor


def subtract(op: OnnxOperation) -> Tensor:
    """Converts Sub, and turns x - log(sum(exp(x))) into `LogSoftmax`.

    Computed operator by operator, the log of a probability near 1 would round to 0.
    """
    x, total = op[0], _operand_of(op[1], layers.ElementwiseUnary("log"))
    for axis in range(-x.info.rank, x.info.rank) if total else ():
        terms = _operand_of(total, layers.Reduce("sum", (axis,), keep_dims=True))
        if _operand_of(terms, layers.ElementwiseUnary("exp")) is _before_casts(x):
            return op.add(layers.LogSoftmax(axis=axis), x)
    return op.math("sub", x, op[1])


def where(op: OnnxOperation) -> Tensor:
    """Converts Where, and makes PyTorch's exported atan2(0, 0) give 0, as PyTorch does.

    The export computes y / x, which is NaN at the origin.
    """
    result = op.where(op[0], op[1], op[2])
    if not (coordinates := _atan2_operands(op[0], op[1], op[2])):
        return result
    is_origin = op.math("and", *(op.math("equal", each, 0) for each in coordinates))
    return op.where(is_origin, 0, result)


def _atan2_operands(condition: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
    """Returns y and x, if these choose between atan(y / x) and its shift by pi, where x < 0."""
    angle = _before_casts(right)
    slope = _operand_of(angle, layers.ElementwiseUnary("atan"))
    quotient = _operands_of(slope, layers.ElementwiseBinary("div"))
    compared = _operands_of(condition, layers.Comparison("less"))
    if not (quotient and compared and compared[0] is quotient[1]):
        return ()
    sides = _operands_of(left, layers.Select())[1:]
    shifts = map(_operands_of, sides, map(layers.ElementwiseBinary, ("add", "sub")))
    return quotient if [terms[:1] for terms in shifts] == [(angle,)] * 2 else ()


def _operand_of(x: Tensor | None, layer: Layer) -> Tensor | None:
    return next(iter(_operands_of(x, layer)), None)


def _operands_of(x: Tensor | None, layer: Layer) -> tuple[Tensor, ...]:
    """Returns the operands of `x`'s producer if that is `layer`, looking through float casts."""
    node = x and _before_casts(x).producer
    return tuple(map(_before_casts, node.inputs)) if node and node.layer == layer else ()


def _before_casts(x: Tensor) -> Tensor:
    while (node := x.producer) and isinstance(node.layer, layers.Cast):
        if not (x.info.is_float and node.inputs[0].info.is_float):
            break
        (x,) = node.inputs
    return x
