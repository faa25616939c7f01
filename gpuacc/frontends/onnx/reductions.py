"""Operators that reduce, rank or accumulate along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Shape, Tensor


def _reduced_axes(op: OnnxOperation) -> tuple[Shape, bool]:
    """Returns the reduced axes, and whether the result keeps them with a size of 1."""
    everything = () if op.get("noop_with_empty_axes", 0) else tuple(range(op[0].info.rank))
    return op.axes() or everything, bool(op.get("keepdims", 1))


def reduction(operation: str, op: OnnxOperation) -> Tensor:
    x, (axes, keep) = op[0], _reduced_axes(op)
    if not axes:
        return x
    if operation == "mean" and not x.info.is_float:
        total = op.reduce("sum", op.cast(x, np.int64), axes, keep)
        return op.cast(op.math("div", total, math.prod(x.shape[a] for a in {*axes})), x.info.dtype)
    return op.reduce(operation, x, axes, keep)


def sum_of(before: str | None, after: str | None = None) -> Converter:
    """Returns a converter that applies `before` to each element, sums, and applies `after`."""

    def convert(op: OnnxOperation) -> Tensor:
        x = op[0] if op[0].info.is_float or not after else op.cast(op[0], np.float64)
        if before:
            x = op.math("mul", x, x) if before == "square" else op.math(before, x)
        total = op.reduce("sum", x, *_reduced_axes(op))
        return op.math(after, total) if after else total

    return in_float32(convert)


def log_sum_exp(op: OnnxOperation) -> Tensor:
    x = op[0] if op[0].info.is_float else op.cast(op[0], np.float64)
    axes, keep = _reduced_axes(op)
    peak = op.reduce("max", x, axes, keep=True)
    peak = op.where(op.math("less", op.math("abs", peak), math.inf), peak, 0)
    total = op.reduce("sum", op.math("exp", op.math("sub", x, peak)), axes, keep)
    return op.math("add", op.math("log", total), op.reshaped(peak, total.shape))


def arg_extreme(operation: str, op: OnnxOperation) -> Tensor:
    keep, last = bool(op.get("keepdims", 1)), bool(op.get("select_last_index", 0))
    layer = layers.ArgMinMax(operation, op.axis(0), index_type="int64", keep_dims=keep, last=last)
    return op.add(layer, op[0])


def top_k(op: OnnxOperation) -> tuple[Tensor, ...]:
    op.ignore("sorted")  # sorted=0 allows any order, so a sorted result is always right.
    k, largest = op.extents(1)[0] if op.opset >= 10 else op.get("k"), bool(op.get("largest", 1))
    return op.add_all(layers.TopK(k, op.axis(-1), largest=largest, index_type="int64"), op[0])


def cumulative(operation: str, op: OnnxOperation) -> Tensor:
    exclusive, reverse = bool(op.get("exclusive", 0)), bool(op.get("reverse", 0))
    layer = layers.CumSum(
        int(op.scalar(1)), exclusive=exclusive, reverse=reverse, operation=operation
    )
    return op.add(layer, op[0])


def along_axis(function: Callable[[OnnxOperation, Tensor, int], Tensor]) -> Converter:
    """Returns a converter of Softmax or the like. Before opset 13, axes from `axis` on are one."""

    def convert(op: OnnxOperation) -> Tensor:
        x, axis = op[0], op.axis(-1 if op.opset >= 13 else min(1, op[0].info.rank - 1))
        if op.opset < 13:
            x = op.reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        return op.reshaped(function(op, x, axis), op[0].shape)

    return convert


def hardmax(op: OnnxOperation, x: Tensor, axis: int) -> Tensor:
    if x.info.is_empty:
        return x
    best = op.add(layers.ArgMinMax("max", axis, keep_dims=True), x)
    places = op.along(op.arange(x.shape[axis], np.int32), axis, x)
    return op.cast(op.math("equal", best, places), x.info.dtype)


CONVERTERS: dict[str, Converter] = {
    "ArgMax": partial(arg_extreme, "max"),
    "ArgMin": partial(arg_extreme, "min"),
    "CumProd": partial(cumulative, "mul"),
    "CumSum": partial(cumulative, "add"),
    "Hardmax": along_axis(hardmax),
    "LogSoftmax": along_axis(lambda op, x, axis: op.add(layers.LogSoftmax(axis=axis), x)),
    "ReduceL1": sum_of("abs"),
    "ReduceL2": sum_of("square", "sqrt"),
    "ReduceLogSum": sum_of(None, "log"),
    "ReduceLogSumExp": in_float32(log_sum_exp),
    "ReduceMax": partial(reduction, "max"),
    "ReduceMean": partial(reduction, "mean"),
    "ReduceMin": partial(reduction, "min"),
    "ReduceProd": partial(reduction, "prod"),
    "ReduceSum": partial(reduction, "sum"),
    "ReduceSumSquare": sum_of("square"),
    "Softmax": along_axis(lambda op, x, axis: op.add(layers.Softmax(axis=axis), x)),
    "TopK": top_k,
}
