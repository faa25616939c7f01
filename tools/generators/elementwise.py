"""Examples of the layers that work on each element, or along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import get_args

import numpy as np

from gpuacc import layers as L
from gpuacc.graph import Layer, rules
from gpuacc.layers import activation, arithmetic, logic, reduction, unary
from tools.generators.draw import TYPES, Draw, Example, Generator


def unary_of(make: Callable[[Draw], Layer]) -> Generator:
    return lambda d: (make(d), [d.x(d.shape())])


def along_axis(make: Callable[[Draw, int], Layer]) -> Generator:
    def generator(d: Draw) -> Example:
        shape = d.shape(1)
        return make(d, d.axis(len(shape))), [d.x(shape)]

    return generator


def _binary(make: Callable[[Draw], Layer]) -> Generator:
    def generator(d: Draw) -> Example:
        shape = d.shape()
        return make(d), [d.x(d.part_of(shape)), d.other(d.part_of(shape))]

    return generator


def _activation(d: Draw) -> Layer:
    function, alpha, beta = d.pick(activation.FUNCTIONS), d.pick((0.25, 1)), d.pick((1.5, 6))
    return L.Activation(function, alpha, beta, output=d.quantization())


def _arithmetic(d: Draw) -> Layer:
    output = d.pick((None, d.quantization(2)))
    usual = ("add", "sub", "mul", "max", "min")
    return L.ElementwiseBinary(
        d.pick(d.pick((usual, tuple(arithmetic.OPERATIONS)))), clamp=d.clamp(), output=output
    )


def _unary(d: Draw) -> Layer:
    is_real = d.is_quantized or d.type_name in rules.FLOATS
    function = d.pick(unary.FLOAT_FUNCTIONS if is_real else unary.INTEGER_FUNCTIONS)
    return L.ElementwiseUnary(function, output=d.quantization())


def _conversion(layer: type[L.Cast | L.Quantize | L.Bitcast], *targets: str) -> Generator:
    def generator(d: Draw) -> Example:
        x = d.x(d.shape())
        y = Draw(d.random.random(), d.pick(targets)).x(x.shape).info
        return layer(y.dtype, y.quantization), [x]

    return generator


def _select(d: Draw) -> Example:
    shape = d.shape()
    condition = d.tensor(d.part_of(shape), bool)
    return L.Select(), [condition, d.x(d.part_of(shape)), d.x(d.part_of(shape))]


def _require(d: Draw) -> Example:
    shape = d.shape()
    values = d.reals(d.part_of(shape), -3.9, 4.9, d.pick(("int32", "int64")))
    return L.Require("a value is out of range", -3, 5), [d.x(shape), values]


def _reduce(d: Draw) -> Example:
    shape, operation = d.shape(), d.pick(get_args(reduction.Reduction))
    options = {"output": d.pick((None, d.quantization(4))), **d.flags("keep_dims")}
    return L.Reduce(operation, d.axes(len(shape)), **options), [d.x(shape)]


def _batch_normalization(d: Draw) -> Example:
    shape = d.shape(1)
    channels = (shape[axis := d.axis(len(shape))],)
    statistics = [d.x(channels), d.reals(channels, 0.1, 2), d.x(channels), d.x(channels)]
    return L.BatchNormalization(axis=axis), [d.x(shape), *statistics]


def _layer_normalization(d: Draw) -> Example:
    shape = d.shape(1)
    affine = [d.x(d.part_of(shape)) for _ in range(d.whole(0, 2))]
    return L.LayerNormalization(axis=d.axis(len(shape)), epsilon=1e-2), [d.x(shape), *affine]


def _local_normalization(d: Draw) -> Example:
    shape = d.shape(1)
    axes = d.axes(len(shape))[:2]
    layer = L.Normalization(size=d.whole(1, 5), axes=axes, alpha=0.3, beta=d.pick((0.5, 0.75)))
    return layer, [d.x(shape)]


def _batch_matmul(d: Draw) -> Example:
    batch, (rows, depth, columns) = d.wholes(d.whole(0, 4), 1, 3), d.shape(3, 3)
    turns = d.flags("transpose_a", "transpose_b")
    inputs = [
        d.other((*d.part_of(batch), *matrix[:: -1 if turned else 1]))
        for matrix, turned in zip(((rows, depth), (depth, columns)), turns.values(), strict=True)
    ]
    return L.BatchMatMul(output=d.quantization(8), **turns), inputs


def _index_type(d: Draw) -> str:
    return d.pick(("int32", "int64"))


GENERATORS: dict[type[Layer], Generator] = {
    L.Activation: unary_of(_activation),
    L.ArgMinMax: along_axis(
        lambda d, axis: L.ArgMinMax(
            d.pick(("min", "max")), axis, index_type=_index_type(d), **d.flags("keep_dims", "last")
        )
    ),
    L.BatchMatMul: _batch_matmul,
    L.BatchNormalization: _batch_normalization,
    L.Bitcast: _conversion(L.Bitcast, "int32", "uint32", "int64", "uint64"),
    L.Cast: _conversion(L.Cast, *TYPES),
    L.Comparison: _binary(lambda d: L.Comparison(d.pick(logic.COMPARISONS))),
    L.CumSum: along_axis(
        lambda d, axis: L.CumSum(
            axis, operation=d.pick(("add", "mul")), **d.flags("exclusive", "reverse")
        )
    ),
    L.Dequantize: unary_of(lambda d: L.Dequantize(d.pick((np.float32, np.float16)))),
    L.ElementwiseBinary: _binary(_arithmetic),
    L.ElementwiseUnary: unary_of(_unary),
    L.FakeQuantization: unary_of(lambda d: L.FakeQuantization(d.pick((-6, -0.7, 0, 0.4)), 1.5)),
    L.L2Normalization: along_axis(lambda d, axis: L.L2Normalization(axis=axis)),
    L.LayerNormalization: _layer_normalization,
    L.LogSoftmax: along_axis(lambda d, axis: L.LogSoftmax(axis=axis, beta=d.pick((1, 0.3)))),
    L.LogicalBinary: _binary(lambda d: L.LogicalBinary(d.pick(logic.LOGICAL_OPERATIONS))),
    L.Normalization: _local_normalization,
    L.Prelu: _binary(lambda d: L.Prelu(output=d.quantization())),
    L.Quantize: _conversion(L.Quantize, *rules.QUANTIZED),
    L.Reduce: _reduce,
    L.Require: _require,
    L.Select: _select,
    L.Softmax: along_axis(lambda d, axis: L.Softmax(axis=axis, beta=d.pick((1, 0.3)))),
    L.TopK: along_axis(
        lambda d, axis: L.TopK(d.whole(1, 4), axis, index_type=_index_type(d), largest=d.flag())
    ),
}
