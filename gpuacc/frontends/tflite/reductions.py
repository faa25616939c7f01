"""Operators that work along axes: reductions, rankings and normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation, counting
from gpuacc.graph import Tensor
from gpuacc.layers.reduction import Reduction
from gpuacc.quant.affine import quantized_range
from gpuacc.quant.fixed_point import Multiplier

_LONGEST_UNROLLED = 1024
_WINDOW_FUNCTIONS: dict[int, Reduction] = {
    1: "sum",
    2: "prod",
    3: "min",
    4: "max",
    5: "min",
    6: "max",
}
"""The reductions by the schema's codes. The last two are ALL and ANY."""


def reduction(operation: Reduction, op: TfliteOperation) -> Tensor:
    x, keep_dims = op[0], bool(op.options.get("KeepDims"))
    axes = op.integers(1) if x.info.rank else ()
    if operation == "prod" and x.info.quantization:
        return _quantized_product(op, layers.Reduce("sum", axes, keep_dims=keep_dims))
    if operation == "mean" and x.info.dtype.kind == "i" and not x.info.quantization:
        layer = layers.Reduce("sum", axes, keep_dims=keep_dims)
        total = op.add(layer, op.cast(x, np.int64))
        return op.cast(op.math("div", total, layer.count(x.info)), x.info.dtype)
    layer = layers.Reduce(operation, axes, keep_dims=keep_dims, output=op.output.quantization)
    return op.add(layer, x if layer.combiner == "add" else op.copied(0))


def _quantized_product(op: TfliteOperation, along: layers.Reduce) -> Tensor:
    """Converts a quantized REDUCE_PROD, rescaling after each factor as LiteRT does."""
    x, y = op[0].info, op.output
    axes, count = along.reduced_axes(x.rank), along.count(x)
    if not 0 < count <= _LONGEST_UNROLLED:
        raise UnsupportedError(f"a product of {count} quantized values is unsupported")
    share = Multiplier.of(x.qparams.scale / y.qparams.scale ** (1 / count))
    order = (*axes, *(axis for axis in range(x.rank) if axis not in axes))
    steps = op.math("sub", op.cast(op[0], np.int64), x.qparams.zero_point)
    rows = op.reshaped(op.add(layers.Transpose(order), steps), (count, -1))
    result, *factors = op.add_all(layers.Splitter(0, (1,) * count), rows)
    for factor in (*factors, op.like(rows, 1)):
        result = op.math("mul", op.math("mul", result, factor), share.short_mantissa)
        result = op.math("add", result, 1 << (share.short_shift - 1))
        result = op.math("shift_right", result, share.short_shift)
    offset = layers.ElementwiseBinary("add", clamp=quantized_range(y))
    qparams = op.cast(op.add(offset, result, op.like(result, y.qparams.zero_point)), y.dtype)
    return op.reshaped(qparams, along.infer([x]).shape)


def reduce_window(op: TfliteOperation) -> Tensor:
    """Converts REDUCE_WINDOW one axis at a time, by gathering each window and reducing it."""
    code = op.options.get("ReduceFunction")
    if code not in _WINDOW_FUNCTIONS:
        raise UnsupportedError(f"unsupported option ReduceFunction = {code}")
    operation, dtype = _WINDOW_FUNCTIONS[code], op.output.dtype
    x, first = (op.cast(op[i], np.uint8 if dtype == np.bool_ else dtype) for i in (0, 1))
    for axis, (taps, stride, step) in enumerate(zip(*map(op.integers, (2, 3, 4)), strict=True)):
        starts = counting(len(range(0, x.shape[axis] - (taps - 1) * step, stride))) * stride
        cells = Tensor.of(starts[:, None] + counting(taps) * step)
        reduction = layers.Reduce(operation, (axis + 1,))
        x = op.add(reduction, op.add(layers.Gather(axis), x, cells))
    return op.cast(op.math(layers.Reduce(operation, ()).combiner, x, op.reshaped(first, ())), dtype)


def arg_extreme(operation: str, op: TfliteOperation) -> Tensor:
    op.options.ignore("OutputType")
    layer = layers.ArgMinMax(operation, op.integer(1), index_type=op.output.dtype.name)
    return op.add(layer, op[0])


def top_k(op: TfliteOperation) -> Sequence[Tensor]:
    values, indices = op.add_all(layers.TopK(op.integer(1)), op[0])
    return values, op.cast(indices, op.outputs[1].dtype)


def running_sum(op: TfliteOperation) -> Tensor:
    exclusive, reverse = (bool(op.options.get(name)) for name in ("Exclusive", "Reverse"))
    return op.add(layers.CumSum(op.integer(1), exclusive=exclusive, reverse=reverse), op[0])


def softmax(op: TfliteOperation) -> Tensor:
    widens = op[0].info.dtype.itemsize == 1 and op.output.dtype == np.int16
    return op.add(layers.Softmax(beta=op.options.get("Beta"), widens=widens), op[0])


CONVERTERS: dict[str, Converter] = {
    "ARG_MAX": partial(arg_extreme, "max"),
    "ARG_MIN": partial(arg_extreme, "min"),
    "CUMSUM": running_sum,
    "L2_NORMALIZATION": lambda op: op.add(layers.L2Normalization(), op[0]),
    "LOG_SOFTMAX": lambda op: op.add(layers.LogSoftmax(), op[0]),
    "MEAN": partial(reduction, "mean"),
    "REDUCE_ALL": partial(reduction, "all"),
    "REDUCE_ANY": partial(reduction, "any"),
    "REDUCE_MAX": partial(reduction, "max"),
    "REDUCE_MIN": partial(reduction, "min"),
    "REDUCE_PROD": partial(reduction, "prod"),
    "REDUCE_WINDOW": reduce_window,
    "SOFTMAX": softmax,
    "SUM": partial(reduction, "sum"),
    "TOPK_V2": top_k,
}
